"""Rounds a layer's weights so that their errors cancel."""

import numpy as np

from gatecast_stages.graph import Layer, Op
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.runner import Array

PORTABLE_LEVELS = 64
"""Two products of such a weight and a uint8 fit in 16 bits."""


def weight_levels(depthwise: bool, options: QuantizeOptions) -> int:
    """The largest integer weight. Depthwise kernels widen before they add, and keep all 8 bits."""
    return PORTABLE_LEVELS if options.guards_saturation and not depthwise else 127


def rounded_layer(op: Op, layer: Layer, levels: int, mean: Array) -> Layer:
    """Round a layer's weights, and correct its bias by `mean`, that of each input channel.

    The weights come to lie on the quantizer's own grid, so it changes them no further.
    """
    weights = on_grid(layer.weights, levels)
    error = (weights - layer.weights) @ np.ones(weights.shape[2], np.float32)
    shift = error[:, 0] * mean if op.kind == "depthwise" else error @ mean
    return Layer(weights, layer.bias - shift)


def on_grid(weights: Array, levels: int) -> Array:
    step = np.abs(weights).max(axis=(1, 2), keepdims=True) / levels
    return np.asarray(round_kernels(weights / np.where(step, step, 1)) * step, np.float32)


def round_kernels(exact: Array) -> Array:
    """Whole numbers near `exact`, whose axes are the output channel, the input channel and taps.

    Neighbouring pixels are alike, so it is the sum of a kernel's errors that reaches the output.
    The weights nearest to halfway are rounded the other way, until that sum is under half a step.
    """
    whole = np.rint(exact, order="C")
    kernels = whole.reshape(exact.shape[0] * exact.shape[1], -1)
    if (taps := kernels.shape[1]) > 1:
        errors = kernels - exact.reshape(kernels.shape)
        excess = np.rint(errors @ np.ones(taps, errors.dtype))
        for turn in range(int(np.abs(excess).max())):
            rows = np.flatnonzero(np.abs(excess) > turn)
            signs = np.sign(excess[rows])
            columns = (errors[rows] * signs[:, None]).argmax(axis=1)
            kernels[rows, columns] -= signs
            errors[rows, columns] -= signs
    return np.asarray(whole)
