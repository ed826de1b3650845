"""Carries the channels-last layout through the ops that lie between convolutions."""

from collections.abc import Callable
from dataclasses import replace

import tensorflow as tf

from gatecast_stages.tensorflow.from_onnx.call import (
    Call,
    Tensor,
    sizes_of,
    static,
    to_first,
    transposed,
)
from gatecast_stages.tensorflow.from_onnx.newer_ops import (
    REDUCTIONS,
    axes_of,
    normalized,
    shape_from,
)

Translate = Callable[[Call], list[Tensor]]

_ELEMENTWISE = frozenset({
    "Abs", "Add", "Cast", "Ceil", "Celu", "Clip", "Cos", "Div", "Elu", "Erf", "Exp", "Floor",
    "Gelu", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Log", "Max", "Min", "Mish",
    "Mul", "Neg", "Pow", "PRelu", "Reciprocal", "Relu", "Round", "Selu", "Sigmoid", "Sign", "Sin",
    "Softplus", "Softsign", "Sqrt", "Sub", "Sum", "Tanh", "Where",
})  # fmt: skip
_GLOBAL = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}


def carried(call: Call, translate: Translate) -> list[Tensor] | None:
    """The node's outputs, computed channels-last, or None where that has no point or no rule."""
    layouts = call.layouts
    if call.op == "Transpose":
        return _transpose(call)
    held = [x for x in call.inputs if layouts.has_last(x)]
    if not held or call.op.startswith(("Sequence", "Loop")):
        return None
    if any(x is not None and x.shape.rank is None for x in call.inputs):
        return None
    rank = held[0].shape.rank

    def again(changed: Call) -> list[Tensor]:
        return [layouts.first(y) for y in translate(changed)]

    per_tensor = call.op.endswith("uantizeLinear") and call.inputs[1].shape.num_elements() == 1
    if call.op in _ELEMENTWISE or call.op == "Concat" or per_tensor:
        if any(x is not None and x.shape.rank > rank for x in call.inputs):
            return None
        inputs = [None if x is None else layouts.last(x, rank) for x in call.inputs]
        moved = {"axis": to_first(rank)[call.get("axis")]} if call.op == "Concat" else {}
        return again(call.changed(inputs, **moved))
    if not layouts.has_last(call.x):
        return None
    x, rest, moved_to = layouts.last(call.x), call.inputs[1:], to_first(rank)
    if call.op == "Split" or (call.op in ("Softmax", "LogSoftmax") and call.opset >= 13):
        axis = call.get("axis", 0 if call.op == "Split" else -1)
        return again(call.changed([x, *rest], axis=moved_to[axis]))
    if call.op == "Gather" and rest[0].shape.rank == 1:
        return again(call.changed([x, *rest], axis=moved_to[call.get("axis", 0)]))
    if call.op == "Slice" and (axes := call.constant(3)):
        axes = tf.constant([moved_to[axis] for axis in axes], tf.int64)
        return again(call.changed([x, *rest[:2], axes, *rest[3:]]))
    if call.op in _GLOBAL:
        spatial = list(range(1, rank - 1))
        return again(replace(call, op=_GLOBAL[call.op]).changed([x], axes=spatial))
    if call.op in REDUCTIONS and (axes := axes_of(call)):
        reduced = call.changed([x], axes=[moved_to[axis] for axis in axes])
        if call.get("keepdims", 1):
            return again(reduced)
        return translate(reduced) if {a % rank for a in axes} >= set(range(2, rank)) else None
    if call.op == "Pad" and call.input(3) is None and (pads := call.constant(1)):
        order = [0, *range(2, rank), 1]
        pads = [pads[side + axis] for side in (0, rank) for axis in order]
        return again(call.changed([x, tf.constant(pads, tf.int64), *rest[1:]]))
    if call.op == "BatchNormalization" and call.output_count == 1:
        return _batch_norm(call, x)
    if call.op == "InstanceNormalization":
        y = normalized(call, x, list(range(1, rank - 1)))
        return [layouts.first(y * rest[0] + rest[1])]
    if call.op == "Shape":
        sizes = sizes_of(x)
        return [shape_from(call, [sizes[axis] for axis in moved_to])]
    return None


def _transpose(call: Call) -> list[Tensor] | None:
    layouts, order = call.layouts, list(call.get("perm") or reversed(range(call.rank)))
    if layouts.has_last(call.x):
        return [transposed(layouts.last(call.x), [to_first(call.rank)[axis] for axis in order])]
    if call.rank > 2 and order == to_first(call.rank) and static(call.x) is None:
        return [layouts.first(call.x)]
    return None


def _batch_norm(call: Call, x: Tensor) -> list[Tensor] | None:
    scale, shift, mean, variance = values = [static(value) for value in call.inputs[1:]]
    if any(value is None for value in values):
        return None
    factor = scale / (variance + call.get("epsilon", 1e-5)) ** 0.5
    return [call.layouts.first(x * factor + (shift - mean * factor))]
