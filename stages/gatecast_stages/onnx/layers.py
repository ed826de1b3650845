"""Reads and replaces the parameters of ONNX convolutions and dense layers."""

import numpy as np
import onnx_ir as ir

from gatecast_stages.graph import Layer, Rescale, Window
from gatecast_stages.onnx.model import add_constant
from gatecast_stages.onnx.nodes import constant_of, shaped_like, values_of
from gatecast_stages.onnx.tape import Tape
from gatecast_stages.runner import Array


def read_layer(node: ir.Node) -> Layer | None:
    if node.op_type not in ("Conv", "Gemm"):
        return None
    parameters = [constant_of(value) for value in node.inputs[1:] if value]
    arrays = [values_of(tensor) for tensor in parameters if tensor is not None]
    if len(arrays) < len(parameters) or arrays[0].dtype != np.float32:
        return None
    weights, groups = arrays[0], node.attributes.get_int("group", 1)
    if node.op_type == "Gemm":
        if not is_plain_product(node):
            return None
        weights = weights if node.attributes.get_int("transB") else weights.T
    elif weights.ndim != 4 or (groups > 1 and not has_depthwise_kernel(node, weights)):
        return None
    bias = arrays[1] if arrays[1:] else np.zeros(len(weights), np.float32)
    if bias.shape != (len(weights),):
        return None
    return Layer(weights.reshape(*weights.shape[:2], -1), bias)


def has_depthwise_kernel(node: ir.Node, weights: Array) -> bool:
    """Whether each channel has just one filter. With more, the runtime uses its dense kernel."""
    groups = node.attributes.get_int("group", 1)
    return groups > 1 and weights.shape[:2] == (groups, 1)


def is_plain_product(node: ir.Node) -> bool:
    """Whether a Gemm or a MatMul neither scales its terms nor transposes its data."""
    factors = (node.attributes.get_float(name, 1.0) for name in ("alpha", "beta"))
    return set(factors) == {1} and not node.attributes.get_int("transA")


def read_window(node: ir.Node) -> Window | None:
    settings, size = node.attributes, None
    if node.op_type in ("MaxPool", "AveragePool"):
        size = settings.get_ints("kernel_shape")
    elif node.op_type == "Conv" and (weights := constant_of(node.inputs[1])) is not None:
        size = weights.shape.numpy()[2:]
    if not size or len(size) != 2:
        return None
    is_same = settings.get_string("auto_pad", "NOTSET").startswith("SAME")
    return Window(
        size,
        settings.get_ints("strides", (1, 1)),
        settings.get_ints("dilations", (1, 1)),
        None if is_same else settings.get_ints("pads", (0, 0))[:2],
    )


def write_layer(model: ir.Model, node: ir.Node, layer: Layer) -> None:
    """Replace a layer's parameters with new constants, since the old ones may be shared."""
    old = constant_of(node.inputs[1])
    assert old is not None
    transposed = node.op_type == "Gemm" and not node.attributes.get_int("transB")
    weights = layer.weights.reshape(*layer.weights.shape[:2], *old.shape.numpy()[2:])
    weights = weights.T if transposed else weights
    node.resize_inputs(3)
    for index, (role, array) in enumerate({"weights": weights, "bias": layer.bias}.items(), 1):
        values = np.ascontiguousarray(array, np.float32)
        node.replace_input_with(index, add_constant(model, f"{node.name}/{role}", values))


def add_rescale(model: ir.Model, node: ir.Node, rescale: Rescale) -> None:
    """Scale channels by a depthwise convolution, which is exact in int8 as a Mul is not.

    Where `node` only adds a number, as a hard-swish's gate does, the convolution takes its place.
    """
    index, source = next(
        (i, v) for i, v in enumerate(node.inputs) if v and v.name == rescale.tensor
    )
    factors = rescale.factors.astype(np.float32).reshape(-1, 1, 1, 1)
    inputs = [source, add_constant(model, f"{rescale.name}/weights", factors)]
    shift = constant_of(node.inputs[1 - index]) if node.op_type == "Add" else None
    if shift is not None and shift.size == 1:
        bias = np.full(len(factors), shift.numpy().item(), np.float32)
        inputs.append(add_constant(model, f"{rescale.name}/bias", bias))
        node.op_type, node.attributes["group"] = "Conv", ir.AttrInt64("group", len(factors))
        node.resize_inputs(len(inputs))
        for position, value in enumerate(inputs):
            node.replace_input_with(position, value)
        return
    output = Tape(model, node)("Conv", *inputs, group=len(factors), named=rescale.name)
    node.replace_input_with(index, shaped_like(output, source))
