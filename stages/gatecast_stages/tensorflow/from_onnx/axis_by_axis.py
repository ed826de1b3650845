"""Pools and convolutions that no single op of LiteRT computes, taken apart along their axes."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import tensorflow as tf

from gatecast_stages.tensorflow.from_onnx import windows
from gatecast_stages.tensorflow.from_onnx.call import (
    Call,
    Rule,
    Tensor,
    sizes_of,
    static,
    transposed,
)


@dataclass(frozen=True)
class _Window:
    """How a kernel moves along one axis."""

    size: Any
    taps: int
    stride: int
    gap: int
    pads: tuple[Any, Any]
    overhang: Any = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.gap + 1

    @property
    def count(self) -> Any:
        return (self.size + sum(self.pads) + self.overhang - self.span) // self.stride + 1

    def padded(self, x: Tensor, axis: int, value: Any = 0) -> Tensor:
        return _padded(x, axis, self.pads[0], self.pads[1] + self.overhang, value)

    def tap(self, number: int) -> slice:
        """What one tap of the kernel sees of the padded axis."""
        start = number * self.gap
        return slice(start, start + (self.count - 1) * self.stride + 1, self.stride)


def _windows(call: Call, kernel: Any) -> list[_Window]:
    rank, found = call.rank - 2, []
    strides, gaps = (call.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = call.get("pads") or [0] * 2 * rank
    for axis, size in enumerate(sizes_of(call.x)[2:]):
        one = _Window(
            size, kernel[axis], strides[axis], gaps[axis], (pads[axis], pads[axis + rank])
        )
        if call.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER"):
            same = windows.same_padding(size, one.span, one.stride)
            one = replace(one, pads=same if call.get("auto_pad") == "SAME_UPPER" else same[::-1])
        if call.get("ceil_mode"):
            one = replace(one, overhang=windows.overhang(size, one.pads, one.span, one.stride)[1])
        found.append(one)
    return found


def _padded(x: Tensor, axis: int, before: Any, after: Any, value: Any = 0) -> Tensor:
    """Pad one axis. A fixed width may be negative, which crops."""
    if isinstance(before, int) and isinstance(after, int):
        if min(before, after) < 0:
            x = x[(*[slice(None)] * axis, slice(max(-before, 0), after if after < 0 else None))]
            before, after = max(before, 0), max(after, 0)
        if before == after == 0:
            return x
    pairs = [(before, after) if other == axis else (0, 0) for other in range(x.shape.rank)]
    return tf.pad(x, pairs, constant_values=value)


def _pool(call: Call) -> Tensor:
    if call.output_count > 1:
        return _maxima_with_places(call)
    x, power = call.layouts.last(call.x), call.get("p", 2)
    x = tf.cast(x, tf.float32) if x.dtype.is_integer else x
    x = tf.abs(x) ** power if call.op == "LpPool" else x
    for axis, window in enumerate(_windows(call, call.get("kernel_shape")), 1):
        sizes = sizes_of(x)
        lines = tf.reshape(
            x, [math.prod(sizes[:axis]), sizes[axis], 1, math.prod(sizes[axis + 1 :])]
        )
        if call.op == "MaxPool":
            y = _pooled(window.padded(lines, 1, x.dtype.min), window, largest=True)
        elif call.op == "LpPool":
            y = _pooled(window.padded(lines, 1), window) * window.taps
        else:
            ones = tf.ones([1, window.size, 1, 1], x.dtype)
            ones = _padded(ones, 1, *window.pads, call.get("count_include_pad", 0))
            share = _pooled(_padded(ones, 1, 0, window.overhang), window)
            y = _pooled(window.padded(lines, 1), window) / tf.maximum(share, 1e-6)
        x = tf.reshape(y, [*sizes[:axis], window.count, *sizes[axis + 1 :]])
    return call.layouts.first(tf.cast(x ** (1 / power) if call.op == "LpPool" else x, call.x.dtype))


def _pooled(lines: Tensor, window: _Window, largest: bool = False) -> Tensor:
    if window.gap == 1:
        pool = tf.nn.max_pool2d if largest else tf.nn.avg_pool2d
        return pool(lines, [window.taps, 1], [window.stride, 1], "VALID")
    taps = [lines[:, window.tap(number)] for number in range(window.taps)]
    return reduce(tf.maximum, taps) if largest else reduce(tf.add, taps) / window.taps


def _maxima_with_places(call: Call) -> list[Tensor]:
    x, sizes, axes = call.x, sizes_of(call.x), _windows(call, call.get("kernel_shape"))
    order = [0, 1, *range(2, call.rank)[:: -1 if call.get("storage_order") else 1]]
    places = tf.reshape(tf.range(math.prod(sizes)), [sizes[axis] for axis in order])
    places = transposed(places, order)
    for axis, window in enumerate(axes, 2):
        x, places = window.padded(x, axis, x.dtype.min), window.padded(places, axis)
    first, *others = product(*(map(window.tap, range(window.taps)) for window in axes))
    best, where = x[(..., *first)], places[(..., *first)]
    for cut in others:
        where = tf.where(x[(..., *cut)] > best, places[(..., *cut)], where)
        best = tf.maximum(best, x[(..., *cut)])
    return [best, tf.cast(where, tf.int64)]


def _one_plane(call: Call, x: Tensor, tap: int) -> Call:
    """The 2-D layer that one plane of a 3-D kernel is, on each plane of the channels-last `x`."""
    planes = call.layouts.first(tf.reshape(x, [-1, *sizes_of(x)[2:]]))
    known, pads = static(call.inputs[1]), call.get("pads") or [0] * 6
    weights = call.inputs[1][:, :, tap] if known is None else tf.constant(known[:, :, tap])
    names = ("strides", "dilations", "output_padding", "output_shape")
    rest = {name: call.get(name)[-2:] for name in names if call.get(name)}
    return call.changed([planes, weights], pads=[*pads[1:3], *pads[4:]], **rest)


def _as_volume(call: Call, planes: Tensor, depth: Any) -> Tensor:
    y = call.layouts.last(planes)
    return tf.reshape(y, [sizes_of(call.x)[0], depth, *sizes_of(y)[1:]])


def _biased(call: Call, y: Tensor) -> Tensor:
    return call.layouts.first(y if call.input(2) is None else y + call.inputs[2])


def volume_convolution(call: Call) -> Tensor:
    """A 3-D convolution as a sum of 2-D ones, which LiteRT can delegate and quantize."""
    window = _windows(call, call.inputs[1].shape[2:])[0]
    x = window.padded(call.layouts.last(call.x), 1)
    layers = (_one_plane(call, x[:, window.tap(tap)], tap) for tap in range(window.taps))
    terms = list(map(windows.convolution, layers))
    if any(term is None for term in terms):
        return None
    y = call.layouts.first(reduce(tf.add, map(call.layouts.last, terms)))
    return _biased(call, _as_volume(call, y, window.count))


def _spread(x: Tensor, axis: int, step: int) -> Tensor:
    """Put zeros between the values along an axis, so that they lie `step` apart."""
    if step == 1:
        return x
    sizes = sizes_of(x)
    lines = tf.reshape(x, [math.prod(sizes[: axis + 1]), 1, math.prod(sizes[axis + 1 :])])
    sizes[axis] *= step
    return _padded(tf.reshape(_padded(lines, 1, 0, step - 1), sizes), axis, 0, 1 - step)


def _crops(call: Call) -> list[_Window]:
    """The windows of a transposed convolution, whose pads say what is cut from its result."""
    found = []
    for axis, one in enumerate(_windows(call, call.inputs[1].shape[2:])):
        extra = (call.get("output_padding") or [0] * call.rank)[axis]
        total, mode = one.span + extra - one.stride, call.get("auto_pad")
        if shape := call.get("output_shape"):
            total += one.size * one.stride - shape[axis + 2 - call.rank]
        elif mode not in ("SAME_UPPER", "SAME_LOWER"):
            found.append(replace(one, pads=(one.pads[0], one.pads[1] - extra)))
            continue
        before = max(total, 0) // 2 if mode == "SAME_UPPER" else (max(total, 0) + 1) // 2
        found.append(replace(one, pads=(before, total - before - extra)))
    return found


def _transposed_convolution(call: Call) -> Tensor:
    x, weights, axes = call.layouts.last(call.x), call.inputs[1], _crops(call)
    if call.rank == 5:
        terms, depth = [], axes[0]
        for tap in range(depth.taps):
            y = _as_volume(call, _transposed_convolution(_one_plane(call, x, tap)), depth.size)
            before, after = tap * depth.gap, depth.span - 1 - tap * depth.gap
            y = _spread(y, 1, depth.stride)
            terms.append(_padded(y, 1, before - depth.pads[0], after - depth.pads[1]))
        return _biased(call, reduce(tf.add, terms))
    if call.rank == 3:
        x, weights, axes = (
            tf.expand_dims(x, 1),
            weights[:, :, None],
            [_Window(1, 1, 1, 1, (0, 0)), *axes],
        )
    if (groups := call.get("group", 1)) > 1 or any(window.gap > 1 for window in axes):
        for axis, window in enumerate(axes, 1):
            before, after = (window.span - 1 - pad for pad in window.pads)
            x = _padded(_spread(x, axis, window.stride), axis, before, after)
        _, filters, *kernel = weights.shape
        weights = tf.transpose(tf.reshape(weights, [groups, -1, filters, *kernel]), [0, 2, 1, 3, 4])
        weights = tf.reverse(tf.reshape(weights, [groups * filters, -1, *kernel]), [2, 3])
        plain = {"group": groups, "dilations": [window.gap for window in axes]}
        layer = replace(call, inputs=[call.layouts.first(x), weights], attributes=plain)
        y = call.layouts.last(windows.convolution(layer))
    else:
        same = all(w.pads == windows.same_padding(w.stride, w.span, w.stride) for w in axes)
        extra = [0 if same else max(w.span - w.stride, 0) for w in axes]
        sides = [w.size * w.stride + more for w, more in zip(axes, extra, strict=True)]
        y = tf.nn.conv2d_transpose(
            x,
            transposed(weights, [2, 3, 1, 0]),
            tf.stack([sizes_of(x)[0], *sides, weights.shape[1]]),
            [window.stride for window in axes],
            "SAME" if same else "VALID",
        )
        for axis, w in enumerate(axes, 1):
            if not same or w.span < w.stride:
                y = _padded(y, axis, -w.pads[0], min(w.span - w.stride, 0) - w.pads[1])
    return _biased(call, y if call.rank == 4 else tf.squeeze(y, [1]))


def _columns_to_image(call: Call) -> Tensor:
    """Translate Col2Im as a transposed convolution that puts each tap into its place."""
    image, kernel, batch = call.constant(1), call.constant(2), sizes_of(call.x)[0]
    if image is None or kernel is None:
        raise ValueError("its sizes are computed, and must be constant")
    axes, taps = _windows(call.changed([tf.zeros([1, 1, *image])]), kernel), math.prod(kernel)
    x = tf.reshape(call.x, [-1, taps, *(window.count for window in axes)])
    weights = tf.constant(np.eye(taps).reshape(taps, 1, *kernel), x.dtype)
    extra = [(w.size + sum(w.pads) - w.span) % w.stride for w in axes]
    y = _transposed_convolution(call.changed([x, weights], output_padding=extra))
    return tf.reshape(y, [batch, -1, *image])


RULES: dict[str, Rule] = {
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
    "Col2Im": _columns_to_image,
    "ConvTranspose": _transposed_convolution,
}
