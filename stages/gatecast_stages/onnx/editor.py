"""The edits that calibration and quantization need, for ONNX."""

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.graph import Editor, Probe, Quantized, Recipe
from gatecast_stages.onnx.model import graph_of, read_for_editing, write

_OPS = {"min": "ReduceMin", "max": "ReduceMax", "values": "Identity"}


class OnnxEditor(Editor):
    def __init__(self, path: Path) -> None:
        self.model = read_for_editing(path)
        self.graph = graph_of(self.model)

    def instrument(self, probes: Sequence[Probe], destination: Path) -> None:
        model = self.model.clone()
        values = ir.convenience.create_value_mapping(model.graph)
        model.graph.outputs.clear()
        for number, probe in enumerate(probes):
            attributes = {} if probe.reads == "values" else {"keepdims": 0}
            output = ir.Value(name=f"gatecast_probe_{number}", type=values[probe.tensor].type)
            node = ir.node(_OPS[probe.reads], [values[probe.tensor]], attributes, outputs=[output])
            model.graph.append(node)
            model.graph.outputs.append(output)
        passes.RemoveUnusedNodesPass()(model)
        write(model, destination)

    def quantize(self, recipe: Recipe, destination: Path) -> Quantized:
        from gatecast_stages.onnx.quantize import quantize

        return quantize(self.model, self.graph, recipe, destination)
