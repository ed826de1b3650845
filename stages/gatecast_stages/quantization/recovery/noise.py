"""Predicts what rounding and clipping a tensor will cost, and picks the range that costs least."""

import numpy as np

from gatecast_stages.calibration.ranges import Range
from gatecast_stages.graph import Graph, Op
from gatecast_stages.quantization.recovery.gradients import TINY
from gatecast_stages.quantization.recovery.network import Network
from gatecast_stages.runner import Array

_STEPS = 255
_PLACES = np.linspace(0, 1, 16)
_PEAK_PIXELS = 4
"""How many pixels each sample's peak stands for. The drawn pixels miss rare peaks."""
_VECTOR_CAUTION = 30
"""A vector has one pixel a sample, so the samples show little of its tail."""


def best_range(
    network: Network, name: str, caution: float, scales: Array | None = None
) -> tuple[Range, float]:
    """The range and its noise, with the tensor's channels divided by `scales`.

    `caution` is what an error from clipping counts for, beside one from rounding.
    """
    own = network.channels[name]
    factors = np.ones(len(own.mean), np.float32) if scales is None else scales.astype(np.float32)
    weights = own.stake * factors**2
    caution *= _VECTOR_CAUTION if network.pixels(name) == 1 else 1
    ends, clipping = [], []
    for sign, extremes in ((-1, own.lows), (1, own.highs)):
        peaks = extremes * (sign / factors)
        tallest = np.maximum(peaks.max(axis=1), 0).astype(np.float64)
        top, bottom = tallest.max() + TINY, tallest.mean() / 3 + TINY
        ends.append(top * (bottom / top) ** _PLACES)
        if not tallest.any():
            clipping.append(0 * _PLACES)
            continue
        usual = _excess(own.pixels * (sign / factors), weights, ends[-1])
        rare = _excess(peaks, weights, ends[-1]) * min(1, _PEAK_PIXELS / network.pixels(name))
        clipping.append(caution * np.maximum(usual, rare))
    rounding = (np.add.outer(*ends) / _STEPS) ** 2 / 12 * (own.importance @ factors**2)
    noise = rounding + np.add.outer(*clipping)
    low, high = np.unravel_index(noise.argmin(), noise.shape)
    return (-float(ends[0][low]), float(ends[1][high])), float(noise[low, high])


def _excess(rows: Array, weights: Array, ends: Array) -> Array:
    """The weighted squared error in a row, from clipping at each end of a falling geometric row."""
    places = np.flatnonzero(rows > np.float32(ends[-1]))
    values, own = rows.ravel()[places], np.tile(weights, len(rows))[places]
    steps = np.log(np.float32(ends[0]) / values) / np.float32(np.log(ends[0] / ends[1]) + TINY)
    first = (steps + 1).clip(0, len(ends)).astype(np.intp)  # The first end that clips each.
    terms = (own, weighted := own * values, weighted * values)
    total, linear, square = (np.bincount(first, t, len(ends))[: len(ends)].cumsum() for t in terms)
    error: Array = np.maximum(square - 2 * ends * linear + ends**2 * total, 0)
    return error / len(rows)


def weight_noise(network: Network, op: Op, peaks: Array, variance: Array) -> float:
    """Predicts what rounding a layer's weights adds, from each output channel's largest weight
    and each input channel's variance."""
    errors = (peaks / network.levels[op.name]) ** 2 / 12 * network.layers[op.name].weights.shape[2]
    inputs = variance if op.kind == "depthwise" else variance.sum()
    return float(network.channels[op.outputs[0]].importance @ (errors * inputs))


def is_rounded(graph: Graph, name: str) -> bool:
    """Whether a tensor is rounded to a range of its own, and not an inherited or a fixed one."""
    producer, readers = graph.producers.get(name), graph.consumers[name]
    if producer and (producer.rearranges or producer.kind == "sigmoid"):
        return False
    return len(readers) != 1 or not (readers[0].kind == "relu" or readers[0].type == "Clip")
