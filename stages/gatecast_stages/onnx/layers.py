"""Reads and replaces the parameters of ONNX convolutions and dense layers."""

import numpy as np
import onnx_ir as ir

from gatecast_stages.graph import Layer, Rescale, Window
from gatecast_stages.onnx.model import add_constant
from gatecast_stages.onnx.nodes import constant_of, values_of


def read_layer(node: ir.Node) -> Layer | None:
    if node.op_type not in ("Conv", "Gemm"):
        return None
    parameters = [constant_of(value) for value in node.inputs[1:] if value]
    arrays = [values_of(tensor) for tensor in parameters if tensor is not None]
    if len(arrays) < len(parameters) or arrays[0].dtype != np.float32:
        return None
    weights, settings = arrays[0], node.attributes
    groups = int(settings.get_int("group") or 1)
    if node.op_type == "Gemm":
        scaled = (settings.get_float("alpha", 1.0), settings.get_float("beta", 1.0)) != (1, 1)
        if scaled or settings.get_int("transA"):
            return None
        weights = weights if settings.get_int("transB") else weights.T
    elif weights.ndim != 4 or groups not in _plain_groups(weights.shape):
        return None
    bias = arrays[1] if arrays[1:] else np.zeros(len(weights), np.float32)
    return (
        Layer(weights.reshape(*weights.shape[:2], -1), bias)
        if bias.shape == (len(weights),)
        else None
    )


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
    """As new constants, since the old ones may be shared."""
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
    """A depthwise convolution, whose factors are exact in int8 as those of a Mul are not.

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
    output = ir.Value(name=rescale.name, type=source.type, shape=source.shape)
    added = ir.node("Conv", inputs, {"group": len(factors)}, outputs=[output], name=rescale.name)
    model.graph.insert_before(node, added)
    node.replace_input_with(index, output)


def _plain_groups(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1, shape[0]) if shape[1] == 1 else (1,)
