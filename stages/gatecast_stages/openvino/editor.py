"""The edits that calibration and quantization need, for OpenVINO."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from gatecast_stages.graph import Editor, Layer, Op, Probe, Quantized, Recipe, Rescale, Window
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.meters import CORES
from gatecast_stages.openvino import static
from gatecast_stages.openvino.convert import widen_halves
from gatecast_stages.openvino.graph import graph_of
from gatecast_stages.openvino.layers import LayerNodes, prepare_layers
from gatecast_stages.openvino.model import (
    Model,
    Node,
    Output,
    in_precision,
    name_of,
    nodes_of,
    read,
    shape_of,
    write,
)
from gatecast_stages.openvino.runner import OpenVinoRunner
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.quantization.weights import weight_levels
from gatecast_stages.runner import Runner

_REDUCTIONS = {"min": ops.reduce_min, "max": ops.reduce_max}


class OpenVinoEditor(Editor):
    channel_axis = 1

    def __init__(self, path: Path) -> None:
        self._model = in_precision(read(path), "float32")
        widen_halves(self._model)
        self._sums = prepare_layers(self._model)
        self._rescales: tuple[Rescale, ...] = ()
        self._nodes = nodes_of(self._model)
        self.graph = graph_of(self._model, self._sums)

    def instrument(self, probes: Sequence[Probe], destination: Path) -> None:
        write(self._instrumented(probes), destination)

    def probed(self, probes: Sequence[Probe], runner: type[Runner], spare: Path) -> Runner:
        return OpenVinoRunner(spare, RuntimeSettings(), self._instrumented(probes), CORES)

    def quantize(self, recipe: Recipe, destination: Path) -> Quantized:
        model = self._copy()
        quantized = static.quantize(model, self.graph, recipe)
        write(model, destination)
        return quantized

    def weight_levels(self, op: Op, options: QuantizeOptions) -> int:
        return weight_levels(op.kind == "depthwise", options)

    def layer(self, op: Op) -> Layer | None:
        return self._layer(self._nodes, op.name).read() if op.name in self._sums else None

    def window(self, op: Op) -> Window | None:
        if op.type not in ("Convolution", "GroupConvolution", "MaxPool", "AvgPool"):
            return None
        settings = (node := self._nodes[op.name]).get_attributes()
        if len(settings.get("strides", ())) != 2:
            return None
        size = settings.get("kernel") or list(node.input_value(1).shape)[-2:]
        before = None if settings["auto_pad"].startswith("same") else settings["pads_begin"]
        return Window(size, settings["strides"], settings.get("dilations", (1, 1)), before)

    def edited(self, layers: Mapping[str, Layer], rescales: Sequence[Rescale]) -> Self:
        """A rescale is left out of the `graph`, since it runs in float and needs no range."""
        other = copy.copy(self)
        other._model, other._rescales = self._model.clone(), (*self._rescales, *rescales)
        other._nodes = nodes_of(other._model)
        for name, layer in layers.items():
            self._layer(other._nodes, name).write(layer)
        return other

    def write(self, destination: Path) -> None:
        write(self._copy(), destination)

    def _layer(self, nodes: Mapping[str, Node], name: str) -> LayerNodes:
        return LayerNodes(nodes[name], nodes[self._sums[name]])

    def _copy(self) -> Model:
        model = self._model.clone()
        nodes = nodes_of(model)
        for rescale in self._rescales:
            ports = nodes[rescale.op].inputs()
            port = next(p for p in ports if name_of(p.get_source_output()) == rescale.tensor)
            factors = rescale.factors.astype(np.float32).reshape(1, -1, 1, 1)
            scaled = ops.multiply(port.get_source_output(), factors, name=rescale.name)
            port.replace_source_output(scaled.output(0))
        return model

    def _instrumented(self, probes: Sequence[Probe]) -> Model:
        model = self._copy()
        values = {name_of(v): v for node in nodes_of(model).values() for v in node.outputs()}
        results = [ops.result(_read(values[probe.tensor], probe)) for probe in probes]
        return ov.Model(results, model.get_parameters())


def _read(value: Output, probe: Probe) -> Output:
    if probe.reads == "values":
        return value
    if (shape := shape_of(value)) is None:
        value, shape = ops.reshape(value, [-1], special_zero=False).output(0), (None,)
    axes = [axis for axis in range(len(shape)) if axis != 1 or not probe.per_channel]
    return _REDUCTIONS.get(probe.reads, ops.reduce_mean)(value, np.array(axes, np.int64)).output(0)
