"""The ops that read a picture between its pixels, as gathers and weighted sums."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import tensorflow as tf

from gatecast_stages.tensorflow.from_onnx import windows
from gatecast_stages.tensorflow.from_onnx.call import Call, Rule, Tensor, along, sizes_of, static
from gatecast_stages.tensorflow.from_onnx.indexing import folded_back

Taps = list[tuple[Tensor, Tensor]]
"""The pixels along one axis from which a value is mixed: their positions and weights."""

_ROUNDINGS = {
    "floor": tf.floor,
    "ceil": tf.math.ceil,
    "round_prefer_floor": lambda x: tf.math.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: tf.floor(x + 0.5),
}


def _taps(place: Tensor, cubic: float | None = None, shrink: float = 1) -> Taps:
    """Mix linearly, or by the cubic with this coefficient. `shrink` under 1 widens the filter."""
    reach, floor = math.ceil((1 if cubic is None else 2) / shrink), tf.floor(place)
    index, rest = tf.cast(floor, tf.int32), place - floor
    if cubic is None and shrink == 1:
        return [(index, 1 - rest), (index + 1, rest)]

    def weight(gap: Tensor) -> Tensor:
        if cubic is None:
            return tf.nn.relu(1 - gap)
        near, far = tf.minimum(gap, 1), tf.clip_by_value(gap, 1, 2)
        inner = ((cubic + 2) * near - cubic - 3) * near * near + 1
        return inner + cubic * (((far - 5) * far + 8) * far - 4)

    return [(index + n, weight(tf.abs(rest - n) * shrink)) for n in range(1 - reach, reach + 1)]


def _clamped(taps: Taps, size: Any, zeros: bool = False) -> Taps:
    """Move the taps that lie outside onto the edge. With `zeros`, they also lose their weight."""
    kept = []
    for index, weight in taps:
        inside = folded_back(index, size, "edge")
        kept.append((inside, tf.where(tf.equal(inside, index), weight, 0.0) if zeros else weight))
    return kept


def _mixed(x: Tensor, pictures: Tensor, axes: Sequence[Taps]) -> Tensor:
    """Read from channels-last pictures, given the picture of each place and each axis's taps."""
    _, *sizes, channels = sizes_of(x)
    pixels, terms = tf.reshape(x, [-1, channels]), []
    for corner in product(*axes):
        row = pictures
        for size, (index, _) in zip(sizes, corner, strict=True):
            row = row * size + index
        weight = reduce(tf.multiply, (weight for _, weight in corner))
        terms.append(tf.gather(pixels, row) * tf.expand_dims(tf.cast(weight, x.dtype), -1))
    return reduce(tf.add, terms)


def _grid_sample(call: Call) -> Tensor:
    x, grid = call.layouts.last(call.x), tf.cast(call.inputs[1], tf.float32)
    mode, padding = call.get("mode", "linear"), call.get("padding_mode", "zeros")
    margin = 0.0 if call.get("align_corners") else 0.5
    (batch, *sizes, channels), axes = sizes_of(x), []
    coordinates = tf.unstack(tf.transpose(tf.reshape(grid, [batch, -1, len(sizes)]), [2, 0, 1]))
    for size, coordinate in zip(sizes, reversed(coordinates), strict=True):
        span = tf.cast(size, tf.float32) - 1 + 2 * margin
        place = (coordinate + 1) * (span / 2) - margin
        if mode == "nearest":
            taps = [(tf.cast(tf.round(place), tf.int32), tf.ones([]))]
        else:
            taps = _taps(place, -0.75 if "cubic" in mode else None)
        if padding == "reflection" and margin:
            taps = [(tf.minimum(i % (2 * size), (-1 - i) % (2 * size)), w) for i, w in taps]
        elif padding == "reflection":
            taps = [(folded_back(index, size, "reflect"), weight) for index, weight in taps]
        axes.append(_clamped(taps, size, zeros=padding == "zeros"))
    y = _mixed(x, tf.range(batch)[:, None], axes)
    return call.layouts.first(tf.reshape(y, [*sizes_of(grid)[:-1], channels]))


def _affine_grid(call: Call) -> Tensor:
    rank, margin = call.x.shape[1], 0.0 if call.get("align_corners") else 0.5
    sizes = (call.constant(1) or tf.unstack(tf.cast(call.inputs[1], tf.int32), rank + 2))[2:]
    ticks = (tf.cast(tf.range(size), call.x.dtype) + margin for size in sizes)
    lines = [2 * tick / tf.maximum(tick[-1] + margin, 1) - 1 for tick in ticks]
    grids = [tf.broadcast_to(along(line, axis, rank), sizes) for axis, line in enumerate(lines)]
    points = tf.reshape(tf.stack([*grids[::-1], tf.ones_like(grids[0])], -1), [1, -1, rank + 1])
    return tf.reshape(tf.matmul(points, call.x, transpose_b=True), [-1, *sizes, rank])


def _deformable_convolution(call: Call) -> Tensor:
    x, weights, offsets = call.layouts.last(call.x), *call.inputs[1:3]
    (batch, *sizes, channels), (filters, _, *kernel) = sizes_of(x), weights.shape
    groups, count, rank = call.get("offset_group", 1), math.prod(kernel), len(kernel)
    out = sizes_of(offsets)[2:]
    offsets = tf.reshape(offsets, [batch * groups, count, rank, -1])
    axes = []
    for axis, size in enumerate(sizes):
        stride, gap = ((call.get(name) or [1] * rank)[axis] for name in ("strides", "dilations"))
        starts = tf.broadcast_to(along(tf.range(out[axis]) * stride, axis, rank), out)
        within = np.indices(kernel)[axis].reshape(-1, 1) * gap - call.get("pads", [0] * rank)[axis]
        place = offsets[:, :, axis] + tf.cast(tf.reshape(starts, [-1]) + within, offsets.dtype)
        axes.append(_clamped(_taps(place), size, zeros=True))
    parts = tf.transpose(tf.reshape(x, [batch, -1, groups, channels // groups]), [0, 2, 1, 3])
    parts = tf.reshape(parts, [-1, *sizes, channels // groups])
    y = _mixed(parts, tf.range(batch * groups)[:, None, None], axes)
    if call.input(4) is not None:
        y *= tf.reshape(call.inputs[4], [batch * groups, count, -1, 1])
    y = tf.transpose(tf.reshape(y, [batch, groups, count, -1, channels // groups]), [0, 3, 2, 1, 4])
    columns = call.layouts.first(tf.reshape(y, [batch, -1, count, channels]))
    inputs = [columns, tf.reshape(weights, [filters, -1, 1, count]), call.input(3)]
    y = windows.convolution(call.changed(inputs, strides=None, dilations=None, pads=None))
    return call.layouts.first(tf.reshape(call.layouts.last(y), [batch, *out, filters]))


def _roi_align(call: Call) -> Tensor:
    ratio = call.get("sampling_ratio", 0)
    if call.get("mode", "avg") != "avg" or ratio <= 0:
        raise ValueError("only averages with a fixed `sampling_ratio` are supported")
    usual = "half_pixel" if call.opset >= 16 else "output_half_pixel"
    centred = call.get("coordinate_transformation_mode", usual) == "half_pixel"
    x, boxes = call.layouts.last(call.x), call.inputs[1] * call.get("spatial_scale", 1.0)
    axes = []
    for axis, side in ((1, "output_height"), (2, "output_width")):
        start, end, size = boxes[:, 2 - axis, None], boxes[:, 4 - axis, None], sizes_of(x)[axis]
        span, count = end - start if centred else tf.maximum(end - start, 1), call.get(side, 1)
        place = start - 0.5 * centred + span * ((np.arange(count * ratio) + 0.5) / count / ratio)
        place = tf.expand_dims(place, 3 - axis)
        near = (place >= -1) & (place <= tf.cast(size, place.dtype))
        axes.append([(i, tf.where(near, w, 0.0)) for i, w in _clamped(_taps(place), size)])
    y = _mixed(x, tf.cast(call.inputs[2], tf.int32)[:, None, None], axes)
    return call.layouts.first(tf.nn.avg_pool2d(y, ratio, ratio, "VALID"))


def _upsample(call: Call) -> Tensor:
    """Translate Upsample, or the Resize of opset 10, as the Resize that came after them."""
    if call.opset >= 11:
        return None
    scales = tf.constant(call.get("scales")) if call.input(1) is None else call.inputs[1]
    shrinks = (known := static(scales)) is not None and known.min() < 1
    newer = replace(call, opset=11).changed(
        [call.x, None, scales],
        coordinate_transformation_mode="asymmetric",
        nearest_mode="ceil" if shrinks else "floor",
    )
    y = windows.resize(newer)
    return _resize(newer) if y is None else y


def _resize(call: Call) -> Tensor:
    """Resize in any mode, one axis after another."""
    if call.opset < 11:
        return _upsample(call)
    x, nearest = call.x, call.get("mode", "nearest") == "nearest"
    axes = [axis % call.rank for axis in call.get("axes") or range(call.rank)]
    cropping = call.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if not (nearest or x.dtype.is_floating):
        return tf.cast(_resize(call.changed([tf.cast(x, tf.float32), *call.inputs[1:]])), x.dtype)
    for number, (axis, scale, count) in enumerate(_resized_axes(call, axes)):
        size = sizes_of(x)[axis]
        crop = call.constant(1)[number :: len(axes)] if cropping else [0, 1]
        if _number(scale) == 1 and crop == [0, 1]:
            continue
        place = _places(call, tf.cast(size, tf.float32), scale, count, crop)
        if nearest:
            index = _ROUNDINGS[call.get("nearest_mode", "round_prefer_floor")](place)
            x = tf.gather(x, folded_back(tf.cast(index, tf.int32), size, "edge"), axis=axis)
        else:
            x = _interpolated(call, x, axis, place, _number(scale))
        if cropping:
            inside = along((place >= 0) & (place <= tf.cast(size - 1, tf.float32)), axis, call.rank)
            x = tf.where(inside, x, tf.cast(call.get("extrapolation_value", 0.0), x.dtype))
    return x


def _number(value: Any) -> Any:
    return static(value) if tf.is_tensor(value) else value


def _resized_axes(call: Call, axes: list[int]) -> list[tuple[int, Any, Any]]:
    """Each axis with its scale and new size, as numbers where they are fixed."""
    old = [sizes_of(call.x)[axis] for axis in axes]
    old = [np.float32(n) if isinstance(n, int) else tf.cast(n, tf.float32) for n in old]
    policy, bias = call.get("keep_aspect_ratio_policy", "stretch"), np.float32(0)
    if call.input(3) is None:
        scales = static(call.inputs[2])
        scales = tf.unstack(call.inputs[2], len(axes)) if scales is None else scales
    else:
        new = call.constant(3) or tf.unstack(tf.cast(call.inputs[3], tf.int32), len(axes))
        floats = (np.float32(n) if isinstance(n, int) else tf.cast(n, tf.float32) for n in new)
        scales = [after / before for after, before in zip(floats, old, strict=True)]
        if policy == "stretch":
            return list(zip(axes, scales, new, strict=True))
        scales = [(min if policy == "not_larger" else max)(scales)] * len(axes)
        bias = np.float32(0.5)
    new = [scale * size + bias for scale, size in zip(scales, old, strict=True)]
    new = [tf.cast(size, tf.int32) if tf.is_tensor(size) else int(size) for size in new]
    return list(zip(axes, scales, new, strict=True))


def _places(call: Call, size: Tensor, scale: Any, count: Any, crop: list[float]) -> Tensor:
    """Where in the input each pixel of the result lies."""
    mode = call.get("coordinate_transformation_mode", "half_pixel")
    pixels, length = tf.cast(tf.range(count), tf.float32), tf.cast(count, tf.float32)
    centres = (pixels + 0.5) / scale - 0.5
    if mode == "align_corners":
        return pixels * (size - 1) / tf.maximum(length - 1, 1)
    if mode == "tf_crop_and_resize":
        along_crop = tf.where(length > 1, pixels / tf.maximum(length - 1, 1), 0.5)
        return (crop[0] + along_crop * (crop[1] - crop[0])) * (size - 1)
    return {
        "asymmetric": pixels / scale,
        "half_pixel": centres,
        "half_pixel_symmetric": centres + (size - length / scale) / 2,
        "pytorch_half_pixel": tf.where(length > 1, centres, 0.0),
        "tf_half_pixel_for_nn": centres + 0.5,
    }[mode]


def _interpolated(call: Call, x: Tensor, axis: int, place: Tensor, scale: float | None) -> Tensor:
    if call.get("antialias") and scale is None:
        raise ValueError("antialiasing needs fixed sizes or scales")
    cubic = call.get("cubic_coeff_a", -0.75) if call.get("mode") == "cubic" else None
    taps = _taps(place, cubic, min(float(scale or 1), 1) if call.get("antialias") else 1)
    taps = _clamped(taps, sizes_of(x)[axis], zeros=bool(call.get("exclude_outside")))
    total = reduce(tf.add, (weight for _, weight in taps))
    terms = (
        tf.gather(x, index, axis=axis) * along(tf.cast(weight / total, x.dtype), axis, call.rank)
        for index, weight in taps
    )
    return reduce(tf.add, terms)


RULES: dict[str, Rule] = {
    "AffineGrid": _affine_grid,
    "DeformConv": _deformable_convolution,
    "GridSample": _grid_sample,
    "Resize": _resize,
    "RoiAlign": _roi_align,
    "Upsample": _upsample,
}
