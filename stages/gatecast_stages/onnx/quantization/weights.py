"""Stores weights in fewer bits, and leaves the tensors between ops in float.

Matrices go to the low-bit kernels. Any other weight is rebuilt by Cast and Mul, which ONNX Runtime
folds when it loads the model. It would run a DequantizeLinear on every call, and could not pack
the weight for its fast kernels.
"""

import math
from collections.abc import Collection, Iterator

import numpy as np
import onnx_ir as ir

from gatecast_stages.graph import Recipe
from gatecast_stages.onnx.control_flow.bodies import bodies_of
from gatecast_stages.onnx.lowbit.blocks import Bits
from gatecast_stages.onnx.lowbit.matrices import matrices_of
from gatecast_stages.onnx.lowbit.quantize import quantize_matrices
from gatecast_stages.onnx.model import signature_of
from gatecast_stages.onnx.nodes import values_of
from gatecast_stages.onnx.quantization.grids import symmetric_int8
from gatecast_stages.onnx.tape import Tape
from gatecast_stages.runner import Array

BLOCK = 32
MIN_VALUES = 64
_FLOAT = int(ir.DataType.FLOAT)


def compress_weights(model: ir.Model, recipe: Recipe, only: Collection[str] = ()) -> None:
    """Works in place, in bodies too. `only` limits it to the weights of ops of these types."""
    if recipe.options.mode == "weight-only" and not recipe.options.float_arithmetic:
        bits: Bits = 4 if recipe.options.weights == "int4" else 8
        names = [spec.name for spec in signature_of(model).inputs]
        feeds = (dict(zip(names, arrays, strict=True)) for arrays in recipe.samples)
        matrices = matrices_of(model, but=recipe.float_ops)
        quantize_matrices(model, dict.fromkeys(matrices, bits), feeds, recipe.progress)
    for body in (*(body for _, body in bodies_of(model, but=recipe.float_ops)), model):
        _compress(body, recipe, only)


def _compress(model: ir.Model, recipe: Recipe, only: Collection[str]) -> None:
    for weight in list(model.graph.initializers.values()):
        tensor = weight.const_value
        if tensor is None or tensor.dtype != ir.DataType.FLOAT or tensor.size < MIN_VALUES:
            continue
        uses = list(_uses(weight, len(tensor.shape)))
        axes = {axis for _, axis in uses}
        if not uses or None in axes or any(node.name in recipe.float_ops for node, _ in uses):
            continue
        if only and any(node.op_type not in only for node, _ in uses):
            continue
        values, op = values_of(tensor), Tape(model, name=str(weight.name))
        if weight.is_graph_output() or not np.isfinite(values).all():  # Such as a table of masks.
            continue
        if recipe.options.mode != "float16":
            axis = min(axis for axis in axes if axis is not None)
            restored = _as_integers(op, values, axis, int4=recipe.options.weights == "int4")
        elif np.abs(values).max() <= np.finfo(np.float16).max:
            restored = op("Cast", values.astype(np.float16), to=_FLOAT)
        else:
            continue
        weight.replace_all_uses_with(restored)


def _uses(weight: ir.Value, rank: int) -> Iterator[tuple[ir.Node, int | None]]:
    """Each op that reads a weight, perhaps transposed, with its axis of output channels."""
    for node, index in weight.uses():
        if rank == 2 and node.op_type == "Transpose" and node.attributes.get_ints("perm", (1,))[0]:
            turned = _uses(node.outputs[0], rank)
            yield from ((reader, None if axis is None else 1 - axis) for reader, axis in turned)
        else:
            yield node, output_axis(node, index, rank)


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


def _as_integers(op: Tape, values: Array, axis: int, int4: bool) -> ir.Value:
    shape = values.shape
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    if int4 and (after if before == 1 else before) % BLOCK == 0:
        levels, steps = _int4(values.reshape(-1, BLOCK, 1 if before == 1 else shape[axis] * after))
    else:
        levels, steps = symmetric_int8(values.reshape(before, shape[axis], after), (0, 2), 127)
        steps = steps.reshape(1, -1, 1)
    return op("Reshape", op("Mul", op("Cast", levels, to=_FLOAT), steps), shape)


def _int4(blocks: Array) -> tuple[Array, Array]:
    """Round to int4, with a step for each block on axis 1. Its peak takes the spare level, -8."""
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1, keepdims=True), axis=1)
    steps = np.where(peaks / -8 == 0, 1, peaks / -8).astype(np.float32)
    return np.rint(blocks / steps).clip(-8, 7).astype(ir.DataType.INT4.numpy()), steps
