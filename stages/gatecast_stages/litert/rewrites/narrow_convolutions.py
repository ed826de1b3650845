"""A convolution with few channels -> one that takes several neighbouring pixels as one.

XNNPACK computes a whole tile of output channels, however few there are, and pays for each tap of a
kernel, however few channels it reads. With channels last, a row of W pixels with C channels is also
a row of W/k pixels with kC channels. Shifted copies of the kernel then give k results at once.
"""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.rewrites import Producers, produced_by, values_of
from gatecast_stages.litert.rewrites.tape import tape_at
from gatecast_stages.runner import Array

_TILE = 16
_FOLDS = (1, 2, 4, 8, 16, 32)
_COPY_NS = 0.01
_DEPTHWISE_NS = 0.65
_OVERHEAD_NS = 1000
_WORTHWHILE = {"float32": 0.6, "int8": 0.9}
"""The share of its time that a layer may still take. A float one has to gain more, since its
channels can no longer be equalised with its neighbours' when the model is quantized."""


@dataclass(frozen=True)
class Row:
    """A convolution along the width, which reads `group` pixels as one and gives `fold` as one."""

    width: int
    count: int
    """The pixels of the result."""
    span: int
    stride: int
    before: int
    fold: int = 1
    group: int = 1

    @property
    def offset(self) -> int:
        """The zeros that padding by whole groups adds before the kernel."""
        return -self.before % self.group

    @property
    def taps(self) -> int:
        return math.ceil((self.offset + self.stride * (self.fold - 1) + self.span) / self.group)

    @property
    def step(self) -> int:
        return self.stride * self.fold // self.group

    def kernel(self, weights: Array) -> Array:
        filters, height, _, depth = weights.shape
        wide = np.zeros((self.fold, filters, height, self.taps * self.group, depth), weights.dtype)
        for number in range(self.fold):
            start = self.offset + number * self.stride
            wide[number, :, :, start : start + self.span] = weights
        return wide.reshape(self.fold * filters, height, self.taps, self.group * depth)


class FoldPixels:
    def __init__(self) -> None:
        self._made: dict[tuple[int, tuple[int, ...], bytes], int] = {}
        """The new parameters, so that layers which shared theirs still do."""

    def __call__(
        self, model: Flatbuffer, op: Operator, producers: Producers
    ) -> list[Operator] | None:
        weights = _dense_weights(model, op, producers)
        if weights is None or not (padded := _unpadded(model, op, weights, producers)):
            return None
        x, above, before = padded
        (batch, height, width, depth), count = model.shape(x), model.shape(op.outputs[0])[2]
        bias = values_of(model, op.inputs[2], producers) if op.inputs[2:] else None
        if bias is None or not (width and count and depth):
            return None
        row = Row(width, count, weights.shape[2], op.builtinOptions.strideW, before)
        depthwise, rows = model.type_of(op) != "CONV_2D", model.shape(op.outputs[0])[1]
        if not (chosen := _quickest(row, weights, depthwise, rows or count)):
            return None
        row, tape = chosen, tape_at(model, op)
        groups = math.ceil(width / row.group)
        if row.group > 1:
            x = tape.pad(x, [(0, 0), (0, 0), (0, -width % row.group), (0, 0)])
            x = tape.reshape(x, batch, height, groups, row.group * depth)
        left = math.ceil(before / row.group)
        right = max((math.ceil(count / row.fold) - 1) * row.step + row.taps - left - groups, 0)
        x = tape.pad(x, [(0, 0), above, (left, right), (0, 0)])
        old, steps = op.builtinOptions, (left + groups + right - row.taps) // row.step + 1
        options = schema.Conv2DOptionsT(
            schema.Padding.VALID, row.step, old.strideH, old.fusedActivationFunction,
            dilationHFactor=old.dilationHFactor,
        )  # fmt: skip
        parameters = [
            self._repeated(model, op.inputs[1], row.kernel(weights), row.fold),
            self._repeated(model, op.inputs[2], np.tile(bias, row.fold), row.fold),
        ]
        sides, filters = model.shape(op.outputs[0])[:2], len(weights)
        shape = (*sides, steps, row.fold * filters)
        y = tape.like(op.outputs[0], "CONV_2D", [x, *parameters], shape, options)
        if row.fold > 1:
            y = tape.reshape(y, *sides, steps * row.fold, filters)
        return tape.replacing(op, tape.cut(y, {2: range(count)}))

    def _repeated(self, model: Flatbuffer, old: int, values: Array, times: int) -> int:
        """Adds a parameter that has the old one's filters several times, each with its own step."""
        if (key := (old, values.shape, values.tobytes())) in self._made:
            return self._made[key]
        new = self._made[key] = model.add_constant(f"{model.name(old)}/folded", values)
        if values.dtype.kind == "i":
            grid = model.tensors[new].quantization = copy.copy(model.tensors[old].quantization)
            if len(grid.scale) > 1:
                grid.scale, grid.zeroPoint = (
                    np.tile(grid.scale, times),
                    np.tile(grid.zeroPoint, times),
                )
            grid.quantizedDimension = 0
        return new


def _quickest(row: Row, weights: Array, depthwise: bool, height: int) -> Row | None:
    """Gives the best way to fold, or None where that gains too little."""
    filters, rows, _, depth = weights.shape

    def folded_ns(row: Row) -> float:
        taps, steps = rows * row.taps, math.ceil(row.count / row.fold)
        each = _pixel_ns(weights.dtype.name, taps, row.group * depth, row.fold * filters)
        copied = (row.group > 1) * row.width * depth + (row.fold > 1) * row.count * filters
        uneven = bool(row.width % row.group or row.count % row.fold)
        return float(steps * each + copied * weights.itemsize * _COPY_NS * (1 + 2 * uneven))

    folds = [k for k in _FOLDS if k == 1 or k * filters <= 2 * _TILE]
    ways = (replace(row, fold=k, group=g) for k in folds for g in range(1, k * row.stride + 1))
    best = min((way for way in ways if way.fold * way.stride % way.group == 0), key=folded_ns)
    taps = row.count * rows * row.span
    now = taps * math.ceil(depth / _TILE) * _DEPTHWISE_NS if depthwise else folded_ns(row)
    pays = folded_ns(best) + _OVERHEAD_NS / height < now * _WORTHWHILE[weights.dtype.name]
    return best if pays else None


def _pixel_ns(dtype: str, taps: int, depth: int, filters: int) -> float:
    """Estimates one pixel's time. This was fitted on AVX-512, and only its proportions matter."""
    tiles = math.ceil(filters / _TILE)
    if dtype == "int8":
        return tiles * (taps * (0.15 + 0.2 * math.ceil(depth / 8)) + 1.3)
    return taps * (depth + 0.5) * 0.1 * (1 + tiles) + 0.5 * tiles


def _dense_weights(model: Flatbuffer, op: Operator, producers: Producers) -> Array | None:
    """Gives a float or int8 convolution's kernel, with zeros where a depthwise one has none."""
    kind = model.type_of(op)
    if kind not in ("CONV_2D", "DEPTHWISE_CONV_2D") or op.builtinOptions.dilationWFactor > 1:
        return None
    weights, shape = values_of(model, op.inputs[1], producers), model.shape(op.inputs[0])
    if weights is None or len(shape) != 4 or weights.shape[3] != shape[3] or shape.count(None) > 1:
        return None
    if weights.dtype.name not in ("float32", "int8") or weights.dtype != model.dtype(op.inputs[0]):
        return None
    if kind == "CONV_2D":
        return weights
    depth = weights.shape[3]
    return weights * np.eye(depth, dtype=weights.dtype)[:, None, None] if depth < _TILE else None


def _unpadded(
    model: Flatbuffer, op: Operator, weights: Array, producers: Producers
) -> tuple[int, tuple[int, int], int] | None:
    """Gives the input without its zeros, and how many are above and below, and on the left."""
    x, options = op.inputs[0], op.builtinOptions
    if options.padding == schema.Padding.VALID:
        pad = produced_by(model, x, producers, "PAD")
        widths = pad and values_of(model, pad.inputs[1], producers)
        if widths is None or widths[[0, 3]].any():
            return x, (0, 0), 0
        return pad.inputs[0], tuple(widths[1]), int(widths[2, 0])
    spans = ((weights.shape[1] - 1) * options.dilationHFactor + 1, weights.shape[2])
    totals = []
    strides = (options.strideH, options.strideW)
    for size, span, stride in zip(model.shape(x)[1:3], spans, strides, strict=True):
        if size is None and stride > 1:
            return None
        totals.append(max(span - 1 - ((size or 1) - 1) % stride, 0))
    return x, (totals[0] // 2, totals[0] - totals[0] // 2), totals[1] // 2
