"""Ops on very short rows -> the same on long ones.

The kernels that pad, join, cut or normalise start afresh for each row of the last axis. For a row
of one or two values, that takes many times longer than transposing the whole tensor does.
"""

from collections.abc import Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.rewrites import Producers, Readers, values_of
from gatecast_stages.litert.rewrites.reshapes import is_plain, size_of
from gatecast_stages.litert.rewrites.tape import ints, tape_at

_MANY_ROWS = 1024
_MOST_JOINED = 4
"""XNNPACK refuses a CONCATENATION of many more inputs."""


def _has_short_rows(model: Flatbuffer, tensor: int, longest: int) -> bool:
    shape = model.shape(tensor)
    if not is_plain(model, tensor) or not shape[-1]:
        return False
    return shape[-1] <= longest and size_of(shape[:-1]) >= _MANY_ROWS


def _row_count(outer: Sequence[int | None]) -> int | None:
    """Multiplies the sizes before the last axis, or gives None if one is free."""
    return None if None in outer else size_of(outer)


class FlattenPad:
    """PAD -> one with the last two axes as one, unless a convolution will take it in."""

    def __init__(self) -> None:
        self._readers = Readers()

    def __call__(
        self, model: Flatbuffer, op: Operator, producers: Producers
    ) -> list[Operator] | None:
        if model.type_of(op) != "PAD" or not _has_short_rows(model, op.inputs[0], 4):
            return None
        tape, widths = tape_at(model, op), values_of(model, op.inputs[1], {})
        *outer, width, depth = tape.shape(op.inputs[0])
        readers = self._readers.of(model, op.outputs[0])
        if widths is None or widths[-1].any() or not width or any("CONV" in r for r in readers):
            return None
        x = tape.reshape(op.inputs[0], *outer, width * depth)
        x = tape.pad(x, [*widths[:-2], widths[-2] * depth])
        return tape.replacing(op, tape.reshape(x, *tape.shape(op.outputs[0])))


def join_by_transposing(model: Flatbuffer, op: Operator, _: Producers) -> list[Operator] | None:
    if model.type_of(op) != "CONCATENATION" or not _has_short_rows(model, op.inputs[0], 2):
        return None
    tape, options = tape_at(model, op), op.builtinOptions
    shape, alike = tape.shape(op.inputs[0]), len(set(map(model.shape, op.inputs))) == 1
    last = options.axis in (-1, len(shape) - 1) and not options.fusedActivationFunction
    if not (alike and last and model.dtype(op.outputs[0]) == "float32"):
        return None
    rows = _row_count(shape[:-1])
    parts = [tape.reshape(x, 1, rows, shape[-1]) for x in op.inputs]
    while parts[1:]:
        parts[:_MOST_JOINED] = [tape.join(parts[:_MOST_JOINED], 0)]
    joined = tape.transpose(parts[0], [1, 0, 2])
    return tape.replacing(op, tape.reshape(joined, *tape.shape(op.outputs[0])))


def cut_by_transposing(model: Flatbuffer, op: Operator, _: Producers) -> list[Operator] | None:
    if model.type_of(op) != "SLICE" or not _has_short_rows(model, op.inputs[0], 4):
        return None
    tape, starts = tape_at(model, op), values_of(model, op.inputs[1], {})
    (*outer, width), (*kept, size) = tape.shape(op.inputs[0]), tape.shape(op.outputs[0])
    if starts is None or outer != kept or None in (*outer, size) or not 0 < size < width:
        return None
    part, rest = divmod(int(starts[-1]), size)
    if rest or width % size:
        return None
    x = tape.reshape(op.inputs[0], size_of(outer), width // size, size)
    x = tape.cut(tape.transpose(x, [1, 0, 2]), {0: range(part, part + 1)})
    return tape.replacing(op, tape.reshape(x, *kept, size))


def sum_by_transposing(model: Flatbuffer, op: Operator, _: Producers) -> list[Operator] | None:
    if model.type_of(op) != "SUM" or not _has_short_rows(model, x := op.inputs[0], 4):
        return None
    tape, axes = tape_at(model, op), values_of(model, op.inputs[1], {})
    *outer, width = tape.shape(x)
    if axes is None or axes.ravel().tolist() not in ([-1], [len(outer)]):
        return None
    rows = _row_count(outer)
    x = tape.transpose(tape.reshape(x, rows, width), [1, 0])
    total = tape.like(op.outputs[0], "SUM", [x, ints(0)], [rows], schema.ReducerOptionsT())
    return tape.replacing(op, tape.reshape(total, *tape.shape(op.outputs[0])))


def repeat_constant(model: Flatbuffer, op: Operator, _: Producers) -> list[Operator] | None:
    """A constant with one number for each row -> one for each value, so that rows run together."""
    if model.type_of(op) not in ("ADD", "SUB", "MUL") or model.dtype(op.inputs[0]) != "float32":
        return None
    x, other = sorted(op.inputs, key=model.is_constant)
    values = values_of(model, other, {})
    if values is None or values.ndim < 2 or not values.shape[-1] == 1 < values.shape[-2]:
        return None
    if not _has_short_rows(model, x, 4) or (width := model.shape(x)[-1] or 1) == 1:
        return None
    repeated = model.add_constant(model.name(other), values.repeat(width, axis=-1))
    op.inputs = [repeated if tensor == other else tensor for tensor in op.inputs]
    return [op]


def softmax_by_transposing(model: Flatbuffer, op: Operator, _: Producers) -> list[Operator] | None:
    """This is for a model that is already quantized, since the parts must stay in float."""
    if model.type_of(op) != "SOFTMAX" or not _has_short_rows(model, op.inputs[0], 4):
        return None
    if model.dtype(op.inputs[0]) != "float32" or op.builtinOptions.beta != 1:
        return None
    tape = tape_at(model, op)
    *outer, classes = tape.shape(op.inputs[0])
    rows = _row_count(outer)
    x = tape.transpose(tape.reshape(op.inputs[0], rows, classes), [1, 0])
    for reduction, then in (("REDUCE_MAX", "SUB"), ("SUM", "DIV")):
        whole = tape.op(reduction, [x, ints(0)], [1, rows], schema.ReducerOptionsT(keepDims=True))
        x = tape.op(then, [x, whole], [classes, rows])
        x = tape.op("EXP", [x], [classes, rows]) if then == "SUB" else tape.transpose(x, [1, 0])
    return tape.replacing(op, tape.reshape(x, *outer, classes))


def mirror_by_gathering(model: Flatbuffer, op: Operator, _: Producers) -> list[Operator] | None:
    """MIRROR_PAD -> the borders, gathered and joined on. Its kernel looks up every single value."""
    if model.type_of(op) != "MIRROR_PAD" or not is_plain(model, x := op.inputs[0]):
        return None
    tape, widths = tape_at(model, op), values_of(model, op.inputs[1], {})
    shape = tape.shape(x)
    if widths is None or size_of(shape) < _MANY_ROWS:
        return None
    axes = np.flatnonzero(widths.any(axis=1)).tolist()
    if not axes or any(shape[axis] is None for axis in axes):
        return None
    reflects = op.builtinOptions.mode == schema.MirrorPadMode.REFLECT
    for axis in axes:
        places = np.pad(range(shape[axis]), widths[axis], "reflect" if reflects else "symmetric")
        before, _inner, after = np.split(places, widths[axis, 0] + np.array([0, shape[axis]]))
        parts = [tape.gather(x, ints(side), axis) for side in (before, after) if side.size]
        parts.insert(bool(before.size), x)
        x = tape.join(parts, axis)
    return tape.replacing(op, x)
