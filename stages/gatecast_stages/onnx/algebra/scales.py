"""Sums and products with a constant for each channel -> the weights of a convolution beside them.

A run of such ops is `x * scale + shift`. The convolution before it can take both. Those after it
can take the scale, and the shift too unless they pad, since the zeros would be shifted.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.algebra.convolution import Convolution
from gatecast_stages.onnx.algebra.edits import (
    floats_of,
    is_private,
    name_after,
    private_maker,
    single,
    substitute,
    tape_at,
)
from gatecast_stages.onnx.batch_norm import scale_and_shift
from gatecast_stages.onnx.nodes import input_of, rank_of, shaped_like
from gatecast_stages.runner import Array

SCALING = ("Add", "Sub", "Mul", "Div", "Neg", "BatchNormalization")
_LARGEST = 1e12
"""A constant past this stands for infinity, as in a mask, and is left alone."""


@dataclass(frozen=True)
class Scaling:
    """`source * scale + shift`. Each array has one value, or one for each place on axis 1."""

    source: ir.Value
    scale: Array
    shift: Array
    ops: int = 1

    @property
    def scales(self) -> bool:
        return bool((single(self.scale) != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())


def scaling_up_to(node: ir.Node) -> Scaling | None:
    """The whole run of ops that ends with this node. None if it goes on."""
    if not (run := _scaling_of(node)):
        return None
    if is_private(node.outputs[0]) and _scaling_of(node.outputs[0].consumers()[0]):
        return None
    while (maker := private_maker(run.source, *SCALING)) and (first := _scaling_of(maker)):
        scale, shift = first.scale * run.scale, first.shift * run.scale + run.shift
        run = Scaling(first.source, scale, shift, run.ops + 1)
    return run if _is_moderate(run.scale, run.shift) else None


def fold_scaling(model: ir.Model, node: ir.Node) -> bool:
    if not (run := scaling_up_to(node)):
        return False
    left = _into_maker(model, run) or _into_readers(model, run, node.outputs[0])
    if not left and run.scales + run.shifts >= run.ops:
        return False
    left, op = left or run, tape_at(model, node)
    x, rank = left.source, rank_of(left.source) or 0
    if left.scales:
        x = shaped_like(op("Mul", x, _along_channels(left.scale, rank)), x)
    if left.shifts:
        x = op("Add", x, _along_channels(left.shift, rank))
    return substitute(model, node, x)


def per_channel(constant: Array | None, x: ir.Value) -> Array | None:
    """A constant's values in a row, if it varies along no axis of `x` but the channels."""
    if constant is None or constant.ndim > (rank := rank_of(x) or 0):
        return None
    if constant.size > 1:
        shape = (1,) * (rank - constant.ndim) + constant.shape
        if rank < 3 or not x.shape or not constant.size == shape[1] == x.shape[1]:
            return None
    return constant.astype(np.float64).ravel()


def _scaling_of(node: ir.Node) -> Scaling | None:
    if node.op_type not in SCALING or node.domain:
        return None
    x, one, zero = input_of(node, 0), np.ones(1), np.zeros(1)
    if node.op_type == "Neg":
        return Scaling(x, -one, zero) if x.dtype == ir.DataType.FLOAT else None
    if node.op_type == "BatchNormalization":
        return _normalisation(node)
    first = floats_of(x) is not None
    x = input_of(node, int(first))
    number = per_channel(floats_of(node.inputs[not first]), x)
    if number is None or not number.size or not _is_moderate(number):
        return None
    if node.op_type == "Div":
        return None if first or not number.all() else Scaling(x, 1 / number, zero)
    if node.op_type == "Sub":
        return Scaling(x, -one, number) if first else Scaling(x, one, -number)
    return Scaling(x, number, zero) if node.op_type == "Mul" else Scaling(x, one, number)


def _normalisation(node: ir.Node) -> Scaling | None:
    x, terms = input_of(node, 0), scale_and_shift(node)
    fits = (rank_of(x) or 0) >= 3 and x.dtype == ir.DataType.FLOAT
    return Scaling(x, *terms) if terms and fits else None


def _into_maker(model: ir.Model, run: Scaling) -> Scaling | None:
    """Changes the convolution that gives the source, and returns what is left to do."""
    x = run.source
    if (squeeze := private_maker(x, "Squeeze", "Reshape")) and _keeps_channels(squeeze):
        x = input_of(squeeze, 0)
    if not (conv := Convolution.of(private_maker(x, "Conv"))):
        return None
    scale = run.scale.reshape(-1, *[1] * (conv.weights.ndim - 1))
    conv.write(model, conv.weights * scale, conv.bias * run.scale + run.shift)
    return Scaling(run.source, np.ones(1), np.zeros(1))


def _keeps_channels(reshape: ir.Node) -> bool:
    """Whether a sample has as many values as before, and as many channels."""
    shapes = [list(value.shape or ())[1:] for value in (input_of(reshape, 0), reshape.outputs[0])]
    known = all(shape and all(isinstance(size, int) for size in shape) for shape in shapes)
    before, after = ([shape[:1], [size for size in shape[1:] if size != 1]] for shape in shapes)
    return known and before == after


def _into_readers(model: ir.Model, run: Scaling, result: ir.Value) -> Scaling | None:
    """Changes the convolutions that read the result, and returns what is left to do."""
    readers = [conv for node, i in result.uses() if not i and (conv := Convolution.of(node))]
    if result.is_graph_output() or not readers or len(readers) < len(result.uses()):
        return None
    shift, left = run.shift, np.zeros(1)
    if run.shifts and not all(conv.is_unpadded for conv in readers):
        # A shift in each channel's own unit would spread the ranges that int8 has to cover.
        if run.ops == 1 or run.scale.size > 1 or not abs(run.scale[0]) > 1 / _LARGEST:
            return None
        shift, left = left, shift / run.scale
    for conv in readers:
        outputs, inputs = conv.weights.shape[:2]
        weights = conv.weights.reshape(conv.groups, outputs // conv.groups, inputs, -1)
        factor, term = (
            np.broadcast_to(row, conv.groups * inputs).reshape(conv.groups, 1, inputs, 1)
            for row in (run.scale, shift)
        )
        bias = conv.bias + (weights * term).sum((2, 3)).ravel()
        conv.write(model, (weights * factor).reshape(conv.weights.shape), bias)
    return Scaling(run.source, np.ones(1), left)


def _along_channels(row: Array, rank: int) -> Array:
    return single(row.reshape(-1, *[1] * (rank - 2)) if row.size > 1 else row[0])


def _is_moderate(*arrays: Array) -> bool:
    return all((np.abs(array) < _LARGEST).all() for array in arrays)


def scale_before_unsqueeze(model: ir.Model, node: ir.Node) -> bool:
    """Moves a sum or a product with one number ahead of the op that adds a last axis of 1.

    ONNX Runtime 1.32 goes through such a tensor one value at a time, fifty times as slowly.
    """
    step = _scaling_of(node) if node.inputs[1:] and not node.inputs[2:] else None
    maker = private_maker(step.source, "Unsqueeze", "Reshape") if step else None
    if not (step and maker and step.scale.size == step.shift.size == 1):
        return False
    x = input_of(maker, 0)
    if not (step.source.shape and x.shape and step.source.shape[-1] == 1 != x.shape[-1]):
        return False
    op = tape_at(model, node)
    operands = (x if v is step.source else single(floats_of(v)).reshape(()) for v in node.inputs)
    y = name_after(shaped_like(op(node.op_type, *operands), x), node)
    return substitute(model, node, op.again(maker, y))
