"""The edits that calibration and quantization need, for ONNX."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.graph import (
    Editor,
    Graph,
    Layer,
    Op,
    Probe,
    Quantized,
    Recipe,
    Rescale,
    Window,
)
from gatecast_stages.onnx.control_flow.bodies import InnerExtremes, inner_graph
from gatecast_stages.onnx.joined_probes import JoinedProbesRunner
from gatecast_stages.onnx.layers import add_rescale, read_layer, read_window, write_layer
from gatecast_stages.onnx.model import fix_names, graph_of, read_for_editing, weight_bytes, write
from gatecast_stages.onnx.tape import Tape
from gatecast_stages.onnx.tied_weights import untied
from gatecast_stages.onnx.unpacking import unpacked
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.quantization.weights import weight_levels
from gatecast_stages.runner import Runner

_OPS = {"min": "ReduceMin", "max": "ReduceMax", "mean": "ReduceMean"}
_SLICE_STEPS_OPSET = 10
_IN_MEMORY_BYTES = 200_000_000
"""Up to this size, a copy that is only run is not written to a file."""


class OnnxEditor(Editor):
    channel_axis = 1
    mixes_modes = True

    def __init__(self, source: Path | ir.Model) -> None:
        model = untied(unpacked(read_for_editing(source))) if isinstance(source, Path) else source
        self.model, self.graph = model, graph_of(model)
        self.applies_strides = model.opset_imports[""] >= _SLICE_STEPS_OPSET
        self._nodes = {node.name: node for node in model.graph}

    @property
    def inner(self) -> Graph:
        return inner_graph(self.model, self.graph)

    def instrument(self, probes: Sequence[Probe], destination: Path) -> None:
        write(self._instrumented(probes), destination)

    def probed(self, probes: Sequence[Probe], runner: type[Runner], spare: Path) -> Runner:
        if weight_bytes(self.model) > _IN_MEMORY_BYTES:
            return super().probed(probes, runner, spare)
        model = ir.external_data.load_to_model(self._instrumented(probes))
        return JoinedProbesRunner(spare, model)

    def _instrumented(self, probes: Sequence[Probe]) -> ir.Model:
        model = self.model.clone()
        values = ir.convenience.create_value_mapping(model.graph)
        # That leaves out the inputs of a body that none of its ops read.
        values |= {str(v.name): v for body in model.graph.subgraphs() for v in body.inputs}
        places = {name: place for place, name in enumerate(self.graph.producers)}
        outputs, extremes = {}, InnerExtremes(model)
        # ONNX Runtime works through a graph's leaves from the last. In this order, each probe runs
        # straight after its producer, while the tensor is still in cache.
        for number, probe in sorted(enumerate(probes), key=lambda p: -places.get(p[1].tensor, -1)):
            read = (
                partial(self._read, model) if probe.tensor in self.graph.tensors else extremes.read
            )
            outputs[number] = output = read(values[probe.tensor], probe)
            output.name, output.type = f"gatecast_probe_{number}", values[probe.tensor].type
        model.graph.outputs.clear()
        model.graph.outputs.extend(outputs[number] for number in range(len(probes)))
        passes.RemoveUnusedNodesPass()(model)
        if any(probe.tensor not in self.graph.tensors for probe in probes):
            fix_names(model)
        return model

    def quantize(self, recipe: Recipe, destination: Path) -> Quantized:
        from gatecast_stages.onnx.quantization.quantize import quantize

        return quantize(self.model, self.graph.joined(self.inner), recipe, destination)

    def weight_levels(self, op: Op, options: QuantizeOptions) -> int:
        return weight_levels(op.kind == "depthwise", options)

    def layer(self, op: Op) -> Layer | None:
        return read_layer(self._nodes[op.name])

    def window(self, op: Op) -> Window | None:
        return read_window(self._nodes[op.name])

    def write(self, destination: Path) -> None:
        write(self.model, destination)

    def edited(self, layers: Mapping[str, Layer], rescales: Sequence[Rescale]) -> Self:
        model = self.model.clone()
        nodes = {node.name: node for node in model.graph}
        for name, layer in layers.items():
            write_layer(model, nodes[name], layer)
        for rescale in rescales:
            add_rescale(model, nodes[rescale.op], rescale)
        passes.RemoveUnusedNodesPass()(model)
        return type(self)(model)

    def _read(self, model: ir.Model, value: ir.Value, probe: Probe) -> ir.Value:
        op = Tape(model)
        if probe.stride > 1 and self.applies_strides:
            bounds = map(op.integers, (0, np.iinfo(np.int64).max, 0, probe.stride))
            return op("Slice", op("Reshape", value, op.integers(-1)), *bounds)
        if probe.reads == "values":
            return op("Identity", value)
        if not probe.per_channel:
            return op(_OPS[probe.reads], value, keepdims=0)
        axes = [0, *range(2, len(value.shape or ()))]
        return op.reduce(_OPS[probe.reads], value, axes, keepdims=0)
