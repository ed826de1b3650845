"""The edits that calibration and quantization need, for LiteRT."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.graph import Editor, Probe, Quantized, Recipe
from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.model import graph_of

_REDUCTIONS = {"min": "REDUCE_MIN", "max": "REDUCE_MAX"}


class LiteRtEditor(Editor):
    def __init__(self, path: Path) -> None:
        self.model = Flatbuffer.read(path)
        self.graph = graph_of(self.model)

    def instrument(self, probes: Sequence[Probe], destination: Path) -> None:
        model = self.model.copy()
        indices = {model.name(index): index for index in range(len(model.tensors))}
        axes: dict[int, int] = {}
        readers: dict[int, list[Operator]] = defaultdict(list)
        model.subgraph.outputs = []
        for probe in probes:
            output = tensor = indices[probe.tensor]
            rank = len(model.shape(tensor))
            if probe.reads != "values" and rank:
                if rank not in axes:
                    axes[rank] = model.add_constant("axes", np.arange(rank, dtype=np.int32))
                output = model.add_tensor("probe", ())
                options = schema.ReducerOptionsT(keepDims=False)
                op = model.make_op(
                    _REDUCTIONS[probe.reads], [tensor, axes[rank]], [output], options
                )
                readers[tensor].append(op)
            model.subgraph.outputs.append(output)
        # Each reduction comes straight after its producer, while the tensor is still in cache.
        ops = [reader for tensor in model.subgraph.inputs for reader in readers[tensor]]
        for op in model.ops:
            ops += [op, *(reader for tensor in op.outputs or () for reader in readers[tensor])]
        model.subgraph.operators = ops
        model.model.signatureDefs = model.signature = None
        model.prune()
        model.write(destination)

    def quantize(self, recipe: Recipe, destination: Path) -> Quantized:
        from gatecast_stages.litert.quantize import quantize

        return quantize(self.model, recipe, destination)
