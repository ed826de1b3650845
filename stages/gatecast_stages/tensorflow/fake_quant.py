"""TensorFlow's fake-quant ops as QuantizeLinear and DequantizeLinear, with the same grid.

tf2onnx 1.17 refuses a narrow range and per-channel ranges, which is what weights are trained with.
"""

from typing import Any

import numpy as np

from gatecast_stages.runner import Array

OPS = ("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")


def grid(low: Array, high: Array, first: int, last: int) -> tuple[Array, Array]:
    """The scale and zero point of codes `first` to `last`, nudged so that zero is one of them."""
    scale = np.maximum((high - low) / np.float32(last - first), np.finfo(np.float32).tiny)
    zero = np.clip(np.floor(first - low / scale + np.float32(0.5)), first, last)
    return np.asarray(scale, np.float32), np.asarray(zero, np.float32)


def convert(graph: Any, node: Any, name: str, arguments: object) -> None:
    """A tf2onnx handler. Weights become int8 constants, and activations uint8."""
    bits, first = node.get_attr_value("num_bits", 8), node.get_attr_value("narrow_range", 0)
    if bits > 8:
        raise ValueError(f"{name} has {bits} bits, and QuantizeLinear has 8")
    if node.type == OPS[0]:
        ends = [node.get_attr_value("min"), node.get_attr_value("max")]
    else:
        ends = [end.get_tensor_value(as_list=False) for end in node.inputs[1:]]
    low, high = (np.asarray(end, np.float32) for end in ends)
    last = 2**bits - 1
    scale, zero = grid(low, high, first, last)

    def constant(role: str, value: Array) -> str:
        return str(graph.make_const(f"{name}/{role}", np.asarray(value)).output[0])

    def op(kind: str, *inputs: str, **attributes: int) -> str:
        return str(graph.make_node(kind, list(inputs), attributes, op_name_scope=name).output[0])

    x, weights = node.input[0], node.inputs[0].is_const()
    axis = {"axis": graph.get_rank(x) - 1} if scale.ndim else {}
    points = (zero - 128).astype(np.int8) if weights else zero.astype(np.uint8)
    grid_inputs = (constant("scale", scale), constant("zero", points))
    if weights:
        values = node.inputs[0].get_tensor_value(as_list=False)
        codes = np.clip(np.floor(values / scale + 0.5) + zero, first, last)
        x = constant("codes", (codes - 128).astype(np.int8))
    else:
        if (first, last) != (0, 255):
            x = op("Max", x, constant("low", (first - zero) * scale))
            x = op("Min", x, constant("high", (last - zero) * scale))
        x = op("QuantizeLinear", x, *grid_inputs, **axis)
    shapes, dtypes = node.output_shapes, node.output_dtypes
    graph.remove_node(name)
    graph.make_node(
        "DequantizeLinear", [x, *grid_inputs], axis,
        name=name, outputs=node.output, shapes=shapes, dtypes=dtypes,
    )  # fmt: skip
