"""Ops that only move values -> the RESHAPE, SLICE and CONCATENATION that XNNPACK takes.

Each op that it refuses cuts the graph in two. In a small model, that is most of the time.
"""

import math
from collections.abc import Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.rewrites import Producers, produced_by, values_of
from gatecast_stages.litert.rewrites.tape import ints, tape_at

_MAX_RANK = 5
_DELEGATED = ("float32", "int8")


def as_reshape(model: Flatbuffer, op: Operator, producers: Producers) -> list[Operator] | None:
    """An op that keeps the order of all values -> a RESHAPE to a constant shape.

    The arithmetic that found the shape at run time is then unread.
    """
    kind = model.type_of(op)
    computed = kind == "RESHAPE" and op.inputs[1:] and not model.is_constant(op.inputs[1])
    if not (computed or kind in ("EXPAND_DIMS", "SQUEEZE")) or not is_plain(model, op.outputs[0]):
        return None
    before, after = model.shape(op.inputs[0]), model.shape(op.outputs[0])
    if None not in (*before, *after) and size_of(before) != size_of(after):
        return None  # An older file has no shapes for what a custom op gives.
    tape = tape_at(model, op)
    return tape.replacing(op, tape.reshape(op.inputs[0], *after))


def as_join(model: Flatbuffer, op: Operator, _: Producers) -> list[Operator] | None:
    """PACK -> a CONCATENATION along a new axis."""
    if model.type_of(op) != "PACK" or not is_plain(model, op.outputs[0]) or not op.builtinOptions:
        return None
    tape, axis = tape_at(model, op), op.builtinOptions.axis
    shape = tape.shape(op.outputs[0])
    shape[axis] = 1
    parts = [tape.reshape(x, *shape) for x in op.inputs]
    return tape.replacing(op, tape.join(parts, axis) if parts[1:] else parts[0])


def as_slices(model: Flatbuffer, op: Operator, producers: Producers) -> list[Operator] | None:
    """UNPACK, and a GATHER or STRIDED_SLICE of one place -> SLICE and RESHAPE."""
    if model.type_of(op) not in ("UNPACK", "GATHER", "STRIDED_SLICE") or not op.builtinOptions:
        return None
    if not all(is_plain(model, tensor) for tensor in (op.inputs[0], *op.outputs)):
        return None
    if model.is_constant(op.inputs[0]) or not (boxes := _boxes(model, op, producers)):
        return None
    tape, results = tape_at(model, op), []
    for box, output in zip(boxes, op.outputs, strict=True):
        results.append(tape.reshape(tape.cut(op.inputs[0], box), *model.shape(output)))
    return tape.replacing(op, *results)


def _boxes(model: Flatbuffer, op: Operator, producers: Producers) -> list[dict[int, range]] | None:
    """Gives what each output takes from each axis that is cut."""
    kind, options, shape = model.type_of(op), op.builtinOptions, model.shape(op.inputs[0])
    if kind == "UNPACK":
        return [{options.axis: range(n, n + 1)} for n in range(len(op.outputs))]
    bounds = [values_of(model, tensor, producers) for tensor in op.inputs[1:]]
    given = [values.ravel().tolist() for values in bounds if values is not None]
    if len(given) < len(bounds):
        return None
    if kind == "GATHER":
        (first, *more), size = given[0] or [-1], shape[options.axis]
        single = not more and not options.batchDims and 0 <= first < (size or 0)
        return [{options.axis: range(first, first + 1)}] if single else None
    if options.ellipsisMask or options.newAxisMask or options.offset or set(given[2]) != {1}:
        return None
    box = {}
    for axis, (start, stop, size) in enumerate(zip(*given[:2], shape, strict=False)):
        start = None if options.beginMask >> axis & 1 else start
        stop = None if options.endMask >> axis & 1 else stop
        shrinks = options.shrinkAxisMask >> axis & 1
        if size:
            box[axis] = range(size)[start:][:1] if shrinks else range(size)[start:stop]
        elif shrinks or start or stop is not None:
            return None
    return [box] if options.shrinkAxisMask and all(box.values()) else None


def mask_open_ends(model: Flatbuffer, op: Operator, _: Producers) -> list[Operator] | None:
    """A SLICE with a size of -1, which XNNPACK refuses -> a STRIDED_SLICE to the end."""
    if model.type_of(op) != "SLICE" or model.dtype(op.inputs[0]) not in _DELEGATED:
        return None
    starts, sizes = (values_of(model, tensor, {}) for tensor in op.inputs[1:])
    if starts is None or sizes is None or -1 not in sizes:
        return None
    options = schema.StridedSliceOptionsT(endMask=sum(1 << int(a) for a in np.where(sizes < 0)[0]))
    bounds = map(ints, (starts, starts + sizes.clip(0), np.ones_like(sizes)))
    tape, x = tape_at(model, op), op.inputs[0]
    y = tape.like(x, "STRIDED_SLICE", [x, *bounds], tape.shape(op.outputs[0]), options)
    return tape.replacing(op, y)


def skip_copies(model: Flatbuffer, op: Operator, producers: Producers) -> list[Operator] | None:
    """RESHAPE(RESHAPE(x)) -> one RESHAPE, and an op that reads a plain copy of x reads x."""
    reshapes = model.type_of(op) == "RESHAPE" and op.inputs[1:] and model.is_constant(op.inputs[1])
    inputs = list(op.inputs or ())
    for position, tensor in enumerate(inputs):
        if earlier := produced_by(model, tensor, producers, "RESHAPE", "SLICE"):
            merges = reshapes and model.type_of(earlier) == "RESHAPE"
            if is_plain(model, tensor) and (merges or _copies(model, earlier)):
                inputs[position] = earlier.inputs[0]
        elif earlier := produced_by(model, tensor, producers, "EXPAND_DIMS"):
            squeeze = produced_by(model, earlier.inputs[0], producers, "SQUEEZE")
            if squeeze and () != model.shape(squeeze.inputs[0]) == model.shape(tensor):
                inputs[position] = squeeze.inputs[0]
    if inputs == list(op.inputs or ()):
        return None
    op.inputs = inputs
    return [op]


def _copies(model: Flatbuffer, op: Operator) -> bool:
    shape = model.shape(op.inputs[0])
    if shape != model.shape(op.outputs[0]):
        return False
    if model.type_of(op) == "RESHAPE" or None not in shape:
        return True
    if not all(map(model.is_constant, op.inputs[1:])):
        return False
    start, size = (model.constant(tensor)[shape.index(None)] for tensor in op.inputs[1:])
    return bool(start == 0 and size == -1)


def merge_transposes(
    model: Flatbuffer, op: Operator, producers: Producers
) -> list[Operator] | None:
    """TRANSPOSE(TRANSPOSE(x)) -> one TRANSPOSE, and an op that reads a no-op one reads x."""

    def order(candidate: Operator | None) -> list[int] | None:
        if not candidate or model.type_of(candidate) != "TRANSPOSE":
            return None
        axes = (
            model.constant(candidate.inputs[1]) if model.is_constant(candidate.inputs[1]) else None
        )
        return None if axes is None else list(axes % len(axes))  # They may count from the end.

    changed = False
    for position, tensor in enumerate(op.inputs or ()):
        if (axes := order(producers.get(tensor))) and axes == sorted(axes):
            op.inputs[position], changed = producers[tensor].inputs[0], True
    if (second := order(op)) and (first := order(producers.get(op.inputs[0]))):
        merged = model.add_constant("order", np.array(first, np.int32)[second])
        op.inputs, changed = [producers[op.inputs[0]].inputs[0], merged], True
    return [op] if changed else None


def is_plain(model: Flatbuffer, tensor: int) -> bool:
    """Whether XNNPACK can hold the tensor, and a constant with one -1 can state its shape."""
    shape = model.shape(tensor)
    stated = 0 < len(shape) <= _MAX_RANK and shape.count(None) < 2 and 0 not in shape
    return stated and model.dtype(tensor) in _DELEGATED


def size_of(shape: Sequence[int | None]) -> int:
    """Counts the values, with 1 for a free size."""
    return math.prod(size or 1 for size in shape)
