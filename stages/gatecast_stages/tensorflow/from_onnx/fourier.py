"""Fourier transforms as matrix products. A complex number is a last axis of two, as in ONNX."""

import math

import numpy as np
import tensorflow as tf

from gatecast_stages.runner import Array
from gatecast_stages.tensorflow.from_onnx.call import Call, Rule, Tensor, moved, sizes_of, static

_LONGEST_PRODUCT = 512
"""A longer transform is split into two short ones, whose matrices are far smaller."""


def _transform(x: Tensor, kept: int, sign: int) -> Tensor:
    """Transform the axis before the last, and give the first `kept` frequencies."""
    *outer, length, parts = sizes_of(x)
    rows = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    if length <= _LONGEST_PRODUCT or rows == 1:
        waves = _waves(length, kept, length, sign)
        matrix = np.stack([_pairs(waves), _pairs(waves * 1j)][:parts], 1).reshape(-1, 2 * kept)
        y = tf.reshape(x, [-1, length * parts]) @ tf.constant(matrix, x.dtype)
        return tf.reshape(y, [*outer, kept, 2])
    columns = length // rows  # This is one step of Cooley and Tukey's method.
    y = _transform(moved(tf.reshape(x, [-1, rows, columns, parts]), 1, 2), rows, sign)
    turns = _waves(columns, rows, length, sign)
    y = y[..., :1] * _pairs(turns) + y[..., 1:] * _pairs(turns * 1j)
    y = moved(_transform(moved(y, 1, 2), columns, sign), 1, 2)
    return tf.reshape(y, [*outer, length, 2])[..., :kept, :]


def _waves(times: int, frequencies: int, period: int, sign: int) -> Array:
    return np.exp(sign * 2j * np.pi * np.outer(range(times), range(frequencies)) / period)


def _pairs(values: Array) -> Array:
    return np.stack([values.real, values.imag], -1)


def _fixed(call: Call, index: int, default: int | None, what: str) -> int:
    value = default if call.input(index) is None else static(call.inputs[index])
    if value is None:
        raise ValueError(f"its {what} depends on the input, and must be fixed")
    return int(np.asarray(value).item())


def _dft(call: Call) -> Tensor:
    axis = _fixed(call, 2, -2, "axis") if call.opset >= 20 else call.get("axis", 1)
    x, inverse, half = moved(call.x, axis, -2), call.get("inverse"), call.get("onesided")
    size = x.shape[-2]
    length = _fixed(call, 1, 2 * size - 2 if size and inverse and half else size, "length")
    if inverse and half:  # Each frequency stands for its mirror image too, unless it is its own.
        bins = np.arange(length // 2 + 1)
        x = _cut_or_padded(x, len(bins)) * np.where(2 * bins % length, 2, 1)[:, None]
    kept = length // 2 + 1 if half and not inverse else length
    y = _transform(_cut_or_padded(x, length), kept, 1 if inverse else -1)
    if inverse:
        y = (y[..., :1] if half else y) / length
    return moved(y, -2, axis)


def _cut_or_padded(x: Tensor, length: int) -> Tensor:
    if x.shape[-2] == length:
        return x
    x = tf.pad(x, [*[(0, 0)] * (x.shape.rank - 2), (0, length), (0, 0)])[..., :length, :]
    x.set_shape([*x.shape[:-2], length, None])
    return x


def _stft(call: Call) -> Tensor:
    x, window = call.x if call.rank == 3 else tf.expand_dims(call.x, -1), call.input(2)
    length = _fixed(call, 3, None if window is None else window.shape[0], "frame length")
    frames = tf.signal.frame(x, length, _fixed(call, 1, None, "step"), axis=1)
    frames = frames if window is None else frames * window[:, None]
    return _transform(frames, length // 2 + 1 if call.get("onesided", 1) else length, -1)


RULES: dict[str, Rule] = {"DFT": _dft, "STFT": _stft}
