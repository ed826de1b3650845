"""Finds a model's layers, each of which is two nodes: one with weights, and the sum with a bias."""

from dataclasses import dataclass

import numpy as np
import openvino.opset13 as ops

from gatecast_stages.graph import Kind, Layer
from gatecast_stages.openvino.model import (
    Model,
    Node,
    Output,
    constant_of,
    nodes_of,
    readers_of,
    redirect,
    shape_of,
    type_of,
)
from gatecast_stages.runner import Array

_SCALE = "/channel-scales"
_KINDS: dict[str, Kind] = {
    "Convolution": "conv", "ConvolutionBackpropData": "conv", "MatMul": "matmul",
}  # fmt: skip
_READS_CHANNELS = ("Convolution", "GroupConvolution", "MatMul")
_PASSES_FACTORS = ("Relu", "MaxPool", "Concat", "Parameter", "Transpose", "Pad")
"""The search evens out these ops' channels at the layers before them, or they are the input's."""


@dataclass(frozen=True)
class LayerNodes:
    product: Node
    sum: Node

    def read(self) -> Layer:
        weights, bias = (_floats(node.input_value(1)) for node in (self.product, self.sum))
        assert weights is not None and bias is not None
        weights = weights.T if self._is_transposed else weights
        inputs = 1 if kind_of(self.product) == "depthwise" else weights.shape[1]
        return Layer(weights.reshape(bias.size, inputs, -1), bias.ravel())

    def write(self, layer: Layer) -> None:
        weights = layer.weights[..., 0].T if self._is_transposed else layer.weights
        for node, array in ((self.product, weights), (self.sum, layer.bias)):
            set_constant(node, array.reshape(node.input_value(1).shape))

    @property
    def _is_transposed(self) -> bool:
        return self.product.get_type_name() == "MatMul" and not self.product.get_transpose_b()


def kind_of(node: Node) -> Kind | None:
    """Tells which kind of layer a node is. A factor for each channel is a depthwise one."""
    type = node.get_type_name()
    if type == "GroupConvolution":
        return "depthwise" if (shape_of(node.input_value(1)) or ())[1:3] == (1, 1) else "conv"
    if type == "Multiply":
        return "depthwise" if node.friendly_name.endswith(_SCALE) else None
    return _KINDS.get(type)


def prepare_layers(model: Model) -> dict[str, str]:
    """Gives every plain layer a bias, and returns the name of the node that adds it.

    Where an activation function stands between two layers, it also gets a factor of 1 for each
    channel. The search for accuracy evens out the channels with these factors. They cost no time,
    since OpenVINO folds them into the quantizer that follows.
    """
    for node in nodes_of(model).values():
        if node.get_output_size() == 1 and _wants_scales(node.output(0)):
            _follow(node, ops.multiply, 1, _SCALE)
    found = {}
    for name, node in nodes_of(model).items():
        if _is_plain(node):
            readers = list(readers_of(node.output(0)))
            if len(readers) == 1 and _is_bias(readers[0]):
                bias = np.broadcast_to(readers[0].input_value(1).get_node().data, _channels(node))
                set_constant(total := readers[0], bias)
            else:
                total = _follow(node, ops.add, 0, "/bias")
            found[name] = total.friendly_name
    return found


def set_constant(node: Node, array: Array) -> None:
    """Replaces a node's second input with a new constant, since the old one may be shared."""
    name = f"{node.friendly_name}/constant"
    constant = ops.constant(np.ascontiguousarray(array, np.float32), name=name)
    node.input(1).replace_source_output(constant.output(0))


def _follow(node: Node, op: Node, number: float, suffix: str) -> Node:
    """Adds an op of a node's result and this number for each channel, for all its readers."""
    ports, name = node.output(0).get_target_inputs(), node.friendly_name + suffix
    numbers = ops.constant(np.full(_channels(node), number, np.float32), name=f"{name}/constant")
    redirect(ports, (added := op(node, numbers, name=name)).output(0))
    return added


def _channels(node: Node) -> tuple[int, ...]:
    """The shape of a constant with one number for each channel. Empty if there are no channels."""
    shape = shape_of(node.output(0)) or ()
    return (1, shape[1], 1, 1)[: len(shape)] if len(shape) in (2, 4) and shape[1] else ()


def _floats(value: Output) -> Array | None:
    array = constant_of(value)
    return array if array is not None and array.dtype == np.float32 else None


def _is_plain(node: Node) -> bool:
    if not (kind_of(node) and _channels(node)) or _floats(node.input_value(1)) is None:
        return False
    if node.get_type_name() == "MatMul":
        ranks = {len(shape_of(value) or ()) for value in node.input_values()}
        return ranks == {2} and not node.get_transpose_a()
    return node.get_type_name() == "Convolution" or kind_of(node) == "depthwise"


def _is_bias(node: Node) -> bool:
    if node.get_type_name() != "Add" or (bias := _floats(node.input_value(1))) is None:
        return False
    channels = _channels(node.input_value(0).get_node())
    return bias.shape == channels or (bias.size == 1 and bias.ndim <= len(channels))


def _wants_scales(value: Output) -> bool:
    node, ports = value.get_node(), value.get_target_inputs()
    after_layer = kind_of(node) or (_is_bias(node) and kind_of(node.input_value(0).get_node()))
    if after_layer or type_of(value) in _PASSES_FACTORS or not _channels(node):
        return False
    return bool(ports) and all(
        port.get_index() == 0
        and port.get_node().get_type_name() in _READS_CHANNELS
        and _is_plain(port.get_node())
        for port in ports
    )
