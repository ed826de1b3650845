"""Shorter ways to compute activations that are spelled out as several ops."""

from functools import partial

import onnx_ir as ir

from gatecast_stages.onnx.algebra import curves
from gatecast_stages.onnx.algebra.edits import is_private, name_after, single, substitute, tape_at
from gatecast_stages.onnx.nodes import (
    axes_of,
    input_of,
    rank_of,
    shaped_like,
)

HARD_SWISH_OPSET = 14
_VALLEYS = (
    curves.gelu,
    partial(curves.gelu, approximate="tanh"),
    curves.hard_swish,
    lambda x: x * curves.sigmoid(x),
)
"""Each falls and then rises, so it is highest at one end of any set of numbers."""
_WORTH_POOLING = 8


def join_hard_swish(model: ir.Model, node: ir.Node) -> bool:
    """x * Clip(x + 3, 0, 6) -> 6 * HardSwish(x), which a runtime fuses with the convolution.

    The factor then cancels against the division that follows.
    """
    curve, has_op = curves.curve_up_to(node), model.opset_imports[""] >= HARD_SWISH_OPSET
    gates = ("Clip", "HardSigmoid") if has_op else ("Clip",)
    if not curve or all(part.op_type not in gates for part in curve.nodes):
        return False
    if not (factor := curve.factor_of(curves.hard_swish)):
        return False
    op, x = tape_at(model, node), curve.source
    if has_op:
        y = op("HardSwish", x)
    else:
        y = op("Mul", x, shaped_like(op("HardSigmoid", x, alpha=1 / 6, beta=0.5), x))
    y = name_after(shaped_like(y, x), node)
    return substitute(model, node, y if single(factor) == 1 else op("Mul", y, single(factor)))


def pool_before_valley(model: ir.Model, pool: ir.Node) -> bool:
    """max(GELU(x)) -> max(GELU([min(x), max(x)])), and the same for a SiLU or a hard-swish."""
    y, axes = input_of(pool, 0), _pooled_axes(pool)
    last = y.producer() if axes and is_private(y) and y.dtype == ir.DataType.FLOAT else None
    if not (last and (curve := curves.curve_up_to(last))):
        return False
    if not any((curve.factor_of(valley) or 0) > 0 for valley in _VALLEYS):
        return False
    op, x = tape_at(model, curve.nodes[0]), curve.source
    ends = op("Concat", *(op.reduce(k, x, axes) for k in ("ReduceMin", "ReduceMax")), axis=axes[0])
    sizes = [(1 + (n == axes[0])) if n in axes else size for n, size in enumerate(y.shape or ())]
    ends.type, ends.shape = y.type, ir.Shape(sizes)
    for node in curve.nodes:
        shaped_like(node.outputs[0], ends)
        for index in (index for index, value in enumerate(node.inputs) if value is x):
            node.replace_input_with(index, ends)
    return True


def _pooled_axes(pool: ir.Node) -> list[int]:
    """Empty where they are unknown, or hold so few values that nothing is gained."""
    x = input_of(pool, 0)
    if not (rank := rank_of(x)) or not x.shape:
        return []
    given = axes_of(pool)
    axes = [axis % rank for axis in given] if pool.op_type == "ReduceMax" else [*range(2, rank)]
    sizes = (x.shape[axis] for axis in axes)
    return axes if any(not isinstance(n, int) or n >= _WORTH_POOLING for n in sizes) else []
