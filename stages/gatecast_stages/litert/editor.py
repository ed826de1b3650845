"""The edits that calibration and quantization need, for LiteRT."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.graph import Editor, Layer, Op, Probe, Quantized, Recipe, Rescale, Window
from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.layers import add_rescale, read_layer, read_window, write_layer
from gatecast_stages.litert.model import graph_of, op_name
from gatecast_stages.litert.unpacking import read_unpacked
from gatecast_stages.options.quantize import QuantizeOptions

_REDUCTIONS = {"min": "REDUCE_MIN", "max": "REDUCE_MAX", "mean": "MEAN"}


class LiteRtEditor(Editor):
    channel_axis = -1
    mixes_modes = True

    def __init__(self, source: Path | Flatbuffer) -> None:
        self.model = read_unpacked(source) if isinstance(source, Path) else source
        self.graph = graph_of(self.model)
        self._ops = {op_name(self.model, op): op for op in self.model.ops}

    def instrument(self, probes: Sequence[Probe], destination: Path) -> None:
        model = self.model.copy()
        indices = {model.name(index): index for index in range(len(model.tensors))}
        readers: dict[int, list[Operator]] = defaultdict(list)
        tensors = [indices[probe.tensor] for probe in probes]

        @cache
        def first_axes(count: int) -> int:
            return model.add_constant("axes", np.arange(count, dtype=np.int32))

        model.subgraph.outputs = [
            _read(model, tensor, probe, readers[tensor], first_axes)
            for tensor, probe in zip(tensors, probes, strict=True)
        ]
        # Each reduction comes straight after its producer, while the tensor is still in cache.
        ops = [reader for tensor in model.subgraph.inputs for reader in readers[tensor]]
        for op in model.ops:
            ops += [op, *(reader for tensor in op.outputs or () for reader in readers[tensor])]
        model.subgraph.operators = ops
        model.model.signatureDefs = model.signature = None
        model.prune()
        model.write(destination)

    def quantize(self, recipe: Recipe, destination: Path) -> Quantized:
        from gatecast_stages.litert.quantization.quantize import quantize

        return quantize(self.model, recipe, destination)

    def weight_levels(self, op: Op, options: QuantizeOptions) -> int:
        return 127

    def layer(self, op: Op) -> Layer | None:
        return read_layer(self.model, self._ops[op.name])

    def window(self, op: Op) -> Window | None:
        return read_window(self.model, self._ops[op.name])

    def write(self, destination: Path) -> None:
        self.model.write(destination)

    def edited(self, layers: Mapping[str, Layer], rescales: Sequence[Rescale]) -> Self:
        model = self.model.copy()
        ops = {op_name(model, op): op for op in model.ops}
        for name, layer in layers.items():
            write_layer(model, ops[name], layer)
        for rescale in rescales:
            add_rescale(model, ops[rescale.op], rescale)
        model.prune()
        return type(self)(model)


def _read(
    model: Flatbuffer,
    tensor: int,
    probe: Probe,
    ops: list[Operator],
    first_axes: Callable[[int], int],
) -> int:
    """Add to `ops` what the probe needs, and return the tensor that holds its value."""
    shape = model.shape(tensor)
    if probe.reads == "values" or not shape:
        return tensor
    axes = first_axes(len(shape) - probe.per_channel)
    output = model.add_tensor("probe", shape[-1:] if probe.per_channel else ())
    options = schema.ReducerOptionsT(keepDims=False)
    ops.append(model.make_op(_REDUCTIONS[probe.reads], [tensor, axes], [output], options))
    return output
