"""Stores weights in fewer bits, and leaves the arithmetic in float.

Each weight is rebuilt by Cast and Mul, which ONNX Runtime folds when it loads the model. It would
run a DequantizeLinear on every call, and could not pack the weight for its fast kernels.
"""

import numpy as np
import onnx_ir as ir

from gatecast_stages.graph import Recipe
from gatecast_stages.onnx.model import add_constant, values_of
from gatecast_stages.runner import Array

BLOCK = 32
MIN_VALUES = 64


def compress_weights(model: ir.Model, recipe: Recipe) -> None:
    for weight in list(model.graph.initializers.values()):
        tensor, uses = weight.const_value, list(weight.uses())
        if tensor is None or tensor.dtype != ir.DataType.FLOAT or tensor.size < MIN_VALUES:
            continue
        axes = {output_axis(node, index, len(tensor.shape)) for node, index in uses}
        if not uses or None in axes or any(node.name in recipe.float_ops for node, _ in uses):
            continue
        values, name = values_of(tensor), str(weight.name)
        if weight.is_graph_output() or not np.isfinite(values).all():  # Such as a table of masks.
            continue
        if recipe.options.mode != "float16":
            int4 = recipe.options.weights == "int4"
            restored = _as_integers(
                model, name, values, min(a for a in axes if a is not None), int4
            )
        elif np.abs(values).max() <= np.finfo(np.float16).max:
            restored = _as_float(model, name, values.astype(np.float16))
        else:
            continue
        weight.replace_all_uses_with(restored)


def output_axis(node: ir.Node, index: int, rank: int) -> int | None:
    """The axis of output channels, if this input of the node is a weight."""
    if rank < 2:
        return None
    match node.op_type, index:
        case ("Conv", 1) | ("Gather", 0) | ("MatMul", 0):
            return 0
        case "Gemm", 1:
            return 0 if node.attributes.get_int("transB", 0) else 1
        case ("ConvTranspose", 1) | ("LSTM" | "GRU" | "RNN", 1 | 2):
            return 1
        case "MatMul" | "Attention", 1:
            return rank - 1
    return None


def _as_integers(model: ir.Model, name: str, values: Array, axis: int, int4: bool) -> ir.Value:
    shape = values.shape
    before, after = int(np.prod(shape[:axis])), int(np.prod(shape[axis + 1 :]))
    int4 = int4 and (after if before == 1 else before) % BLOCK == 0
    if int4:
        grouped = values.reshape(-1, BLOCK, 1 if before == 1 else shape[axis] * after)
        peaks = np.take_along_axis(grouped, np.abs(grouped).argmax(axis=1, keepdims=True), axis=1)
        scale, top, dtype = peaks / -8, 7, ir.DataType.INT4  # The peak takes the one spare level.
    else:
        grouped = values.reshape(before, shape[axis], after)
        scale, top, dtype = (
            np.abs(grouped).max(axis=(0, 2), keepdims=True) / 127,
            127,
            ir.DataType.INT8,
        )
    scale = np.where(scale == 0, 1, scale).astype(np.float32)
    levels = np.rint(grouped / scale).clip(-top - 1, top).astype(dtype.numpy())
    factor = add_constant(model, f"{name}_scale", scale)
    scaled = _node(model, f"{name}_scaled", "Mul", _as_float(model, name, levels), factor)
    dims = add_constant(model, f"{name}_shape", np.array(shape, np.int64))
    return _node(model, f"{name}_restored", "Reshape", scaled, dims)


def _as_float(model: ir.Model, name: str, stored: Array) -> ir.Value:
    constant = add_constant(model, f"{name}_stored", stored)
    return _node(model, f"{name}_float", "Cast", constant, to=int(ir.DataType.FLOAT))


def _node(model: ir.Model, name: str, kind: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
    node = ir.node(kind, inputs, attributes, outputs=[ir.Value(name=name)], name=name)
    model.graph.append(node)
    return node.outputs[0]
