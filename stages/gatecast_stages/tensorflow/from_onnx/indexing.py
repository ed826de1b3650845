"""The ops that pick, place or order values. onnx-tf's own add checks that LiteRT cannot run."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from gatecast_stages.tensorflow.from_onnx.call import (
    Call,
    Rule,
    Tensor,
    along,
    moved,
    sizes_of,
    static,
    transposed,
)


def folded_back(positions: Tensor, size: Any, mode: str) -> Tensor:
    """Bring positions that lie outside an axis into it, as a mode of padding does."""
    if mode == "wrap":
        return positions % size
    if mode == "reflect":
        period = tf.maximum(2 * size - 2, 1)
        return tf.minimum(positions % period, -positions % period)
    return tf.maximum(tf.minimum(positions, size - 1), 0)


def _pad(call: Call) -> Tensor:
    """Pad in any mode, by widths that may be computed, or negative to crop."""
    if call.opset < 11:
        pads, value = tf.constant(call.get("pads")), call.get("value", 0)
    else:
        pads, value = tf.cast(call.inputs[1], tf.int32), call.input(2)
    x, mode, axes = call.x, call.get("mode", "constant"), call.constant(3) or range(call.rank)
    known = static(pads)
    if value is None or (tf.is_tensor(value) and value.shape.num_elements() == 0):
        value = np.zeros((), x.dtype.as_numpy_dtype)
    for number, axis in enumerate(axes):
        ends = [number, number + len(axes)]
        before, after = (pads[end] if known is None else int(known[end]) for end in ends)
        if known is not None and before == after == 0:
            continue
        if known is None or min(before, after) < 0:
            stop = sizes_of(x)[axis] + tf.minimum(after, 0)
            x = x[(*[slice(None)] * (axis % call.rank), slice(tf.maximum(-before, 0), stop))]
            before, after = tf.maximum(before, 0), tf.maximum(after, 0)
        if mode == "constant":
            pairs = [(before, after) if a == axis % call.rank else (0, 0) for a in range(call.rank)]
            x = tf.pad(x, pairs, constant_values=tf.reshape(tf.cast(value, x.dtype), []))
        else:
            size = sizes_of(x)[axis]
            x = tf.gather(x, folded_back(tf.range(-before, size + after), size, mode), axis=axis)
    return x


def _from_start(indices: Tensor, size: Any) -> Tensor:
    indices = tf.cast(indices, tf.int32)
    return tf.where(indices < 0, indices + size, indices)


def _flat_positions(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Where in the flattened `x` each index along one axis points."""
    sizes, rank = sizes_of(x), x.shape.rank
    positions = _from_start(indices, sizes[axis]) * math.prod(sizes[axis % rank + 1 :])
    for other, count in enumerate(sizes_of(indices)):
        if other != axis % rank and indices.shape[other] != 1:
            positions += along(tf.range(count) * math.prod(sizes[other + 1 :]), other, rank)
    return positions


def _gather_elements(call: Call) -> Tensor:
    positions = _flat_positions(call.x, call.inputs[1], call.get("axis", 0))
    return tf.gather(tf.reshape(call.x, [-1]), positions)


def _rows(x: Tensor, indices: Tensor, batch: int = 0) -> tuple[Tensor, Tensor]:
    """Join the axes of `x` that tuples of indices address, and give each tuple's row."""
    sizes, end = sizes_of(x), batch + indices.shape[-1]
    strides = tf.stack([math.prod(sizes[axis + 1 : end]) for axis in range(batch, end)])
    rows = tf.reduce_sum(_from_start(indices, tf.stack(sizes[batch:end])) * strides, -1)
    return tf.reshape(x, [*sizes[:batch], math.prod(sizes[batch:end]), *sizes[end:]]), rows


def _gather_nd(call: Call) -> Tensor:
    batch = call.get("batch_dims", 0)
    return tf.gather(*_rows(call.x, call.inputs[1], batch), axis=batch, batch_dims=batch)


def _scattered(x: Tensor, rows: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    """Write updates into rows of `x`. LiteRT's one scatter op can only add into zeros."""
    if x.dtype == tf.bool:
        return _scattered(tf.cast(x, tf.int32), rows, tf.cast(updates, tf.int32), reduction) > 0
    sizes, rows = sizes_of(x), tf.reshape(rows, [-1, 1])
    updates = tf.reshape(updates, [sizes_of(rows)[0], *sizes[1:]])
    if reduction not in ("none", "add"):
        hit = tf.equal(rows, tf.range(sizes[0]))[(..., *[None] * len(sizes[1:]))]
        if reduction == "mul":
            return x * tf.reduce_prod(tf.where(hit, updates[:, None], tf.ones([], x.dtype)), 0)
        extreme = tf.reduce_max if reduction == "max" else tf.reduce_min
        return extreme(tf.concat([x[None], tf.where(hit, updates[:, None], x[None])], 0), 0)
    sums = tf.scatter_nd(rows, updates, sizes)
    if reduction == "add":
        return x + sums
    hits = along(tf.scatter_nd(rows, tf.ones_like(rows[:, 0]), sizes[:1]), 0, len(sizes))
    if x.dtype.is_floating:  # PyTorch lets one value be written to a place several times.
        sums /= tf.cast(tf.maximum(hits, 1), x.dtype)
    return tf.where(hits > 0, sums, x)


def _scatter_elements(call: Call) -> Tensor:
    x, indices, updates = call.inputs
    positions = _flat_positions(x, indices, call.get("axis", 0))
    flat = _scattered(tf.reshape(x, [-1]), positions, updates, call.get("reduction", "none"))
    return tf.reshape(flat, sizes_of(x))


def _scatter_nd(call: Call) -> Tensor:
    x, indices, updates = call.inputs
    y = _scattered(*_rows(x, indices), updates, call.get("reduction", "none"))
    return tf.reshape(y, sizes_of(x))


def _update_cache(call: Call) -> Tensor:
    cache, update = (moved(x, call.get("axis", -2), 1) for x in call.inputs[:2])
    (batch, size, *_), count = sizes_of(cache), sizes_of(update)[1]
    starts = tf.zeros([batch], tf.int32) if call.input(2) is None else call.inputs[2]
    places = (tf.cast(starts, tf.int32)[:, None] + tf.range(count)) % size
    indices = tf.stack([tf.range(batch)[:, None] + tf.zeros_like(places), places], -1)
    return moved(_scatter_nd(call.changed([cache, indices, update])), 1, call.get("axis", -2))


def _unpool(call: Call) -> Tensor:
    x, spatial, sizes = call.x, call.rank - 2, sizes_of(call.x)
    pads, strides = call.get("pads") or [0] * 2 * spatial, call.get("strides") or [1] * spatial
    shape = sizes[:2] + [
        (sizes[2 + axis] - 1) * strides[axis] + span - pads[axis] - pads[spatial + axis]
        for axis, span in enumerate(call.get("kernel_shape"))
    ]
    if call.input(2) is not None:
        shape = tf.unstack(tf.cast(call.inputs[2], tf.int32), call.rank)
    zeros = tf.zeros([math.prod(shape)], x.dtype)
    return tf.reshape(_scattered(zeros, tf.cast(call.inputs[1], tf.int32), x), shape)


def _extreme_index(call: Call) -> Tensor:
    x, axis = call.x, call.get("axis", 0)
    find = tf.argmax if call.op == "ArgMax" else tf.argmin
    if call.get("select_last_index"):
        y = tf.cast(sizes_of(x)[axis] - 1, tf.int64) - find(tf.reverse(x, [axis]), axis)
    else:
        y = find(x, axis)
    return tf.expand_dims(y, axis) if call.get("keepdims", 1) else y


def _hardmax(call: Call) -> Tensor:
    x, sizes = call.x, sizes_of(call.x)
    if call.opset < 13:
        x = tf.reshape(x, [-1, math.prod(sizes[call.get("axis", 1) :])])
    axis = call.get("axis", -1) if call.opset >= 13 else -1
    best = tf.expand_dims(tf.argmax(x, axis, tf.int32), axis)
    hot = tf.equal(best, along(tf.range(sizes_of(x)[axis]), axis, x.shape.rank))
    return tf.reshape(tf.cast(hot, x.dtype), sizes)


def _one_hot(call: Call) -> Tensor:
    depth, axis = tf.cast(tf.reshape(call.inputs[1], []), tf.int32), call.get("axis", -1)
    indices = tf.expand_dims(_from_start(call.x, depth), axis)
    hot = tf.equal(indices, along(tf.range(depth), axis, call.rank + 1))
    return tf.where(hot, call.inputs[2][1], call.inputs[2][0])


def _top(call: Call) -> list[Tensor]:
    axis, largest = call.get("axis", -1), call.get("largest", 1)
    count = call.get("k") or tf.cast(tf.reshape(call.inputs[1], []), tf.int32)
    x = moved(call.x, axis, -1)
    values, indices = tf.math.top_k(x if largest else -x, count)
    found = (values if largest else -values, tf.cast(indices, tf.int64))
    return [moved(y, -1, axis) for y in found]


def _compress(call: Call) -> Tensor:
    x = tf.reshape(call.x, [-1]) if call.get("axis") is None else call.x
    return tf.gather(x, tf.reshape(tf.where(call.inputs[1]), [-1]), axis=call.get("axis", 0))


def _non_zero(call: Call) -> Tensor:
    return tf.transpose(tf.where(tf.cast(call.x, tf.bool)))


def _unique(call: Call) -> list[Tensor]:
    axis = call.get("axis")
    x = keys = tf.reshape(call.x, [-1]) if axis is None else call.x
    if x.shape.rank > 1:  # A slice's key is the number of slices that sort before it.
        rows = tf.reshape(moved(x, axis, 0), [sizes_of(x)[axis], -1])
        less, more = rows[:, None] < rows[None], rows[:, None] > rows[None]
        differs = tf.cast(less | more, tf.int32)
        leading = tf.equal(tf.cumsum(differs, -1), 1)
        keys = tf.reduce_sum(tf.cast(more & leading, tf.int32), [1, 2])
    values, inverse = tf.unique(keys)
    if call.get("sorted", 1):
        order = tf.math.top_k(-values, tf.size(values)).indices
        inverse = tf.gather(tf.math.top_k(-order, tf.size(values)).indices, inverse)
    members = tf.cast(tf.equal(tf.range(tf.size(values))[:, None], inverse), tf.int32)
    first, counts = tf.argmax(members, 1), tf.reduce_sum(members, 1)
    return [
        tf.gather(x, first, axis=axis or 0),
        *(tf.cast(y, tf.int64) for y in (first, inverse, counts)),
    ]


def _triangle(call: Call) -> Tensor:
    rows, columns = map(tf.range, sizes_of(call.x)[-2:])
    shift = 0 if call.input(1) is None else tf.cast(call.inputs[1], tf.int32)
    above = columns - rows[:, None] - shift
    kept = above >= 0 if call.get("upper", 1) else above <= 0
    return tf.where(kept, call.x, tf.zeros([], call.x.dtype))


def _depth_to_space(call: Call) -> Tensor:
    x, side = call.layouts.last(call.x), call.get("blocksize")
    if call.get("mode") == "CRD":
        x = _channels_swapped(x, side * side)
    return call.layouts.first(tf.nn.depth_to_space(x, side) if side > 1 else x)


def _space_to_depth(call: Call) -> Tensor:
    x, side = call.layouts.last(call.x), call.get("blocksize")
    y = tf.nn.space_to_depth(x, side) if side > 1 else x
    return call.layouts.first(_channels_swapped(y, x.shape[3]) if call.get("mode") == "CRD" else y)


def _channels_swapped(x: Tensor, inner: int) -> Tensor:
    """Read the channels as a table with rows of this length, and transpose it."""
    table = tf.reshape(x, [-1, x.shape[3] // inner, inner])
    return tf.reshape(transposed(table, [0, 2, 1]), sizes_of(x))


def _size(call: Call) -> Tensor:
    count = call.x.shape.num_elements()
    return tf.cast(tf.reduce_prod(tf.shape(call.x)) if count is None else count, tf.int64)


RULES: dict[str, Rule] = {
    "ArgMax": _extreme_index,
    "ArgMin": _extreme_index,
    "Compress": _compress,
    "DepthToSpace": _depth_to_space,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Hardmax": _hardmax,
    "MaxUnpool": _unpool,
    "NonZero": _non_zero,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "Size": _size,
    "SpaceToDepth": _space_to_depth,
    "TensorScatter": _update_cache,
    "Tile": lambda call: tf.tile(call.x, tf.cast(call.inputs[1], tf.int32)),
    "TopK": _top,
    "Trilu": _triangle,
    "Unique": _unique,
}
