"""Predicts what rounding and clipping a tensor will cost, and picks the range that costs least."""

import numpy as np

from gatecast_stages.calibration.ranges import Range
from gatecast_stages.graph import Graph
from gatecast_stages.quantization.recovery.gradients import TINY
from gatecast_stages.quantization.recovery.network import Network
from gatecast_stages.runner import Array

_STEPS = 255
_CANDIDATES = 16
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
        peaks, pixels = extremes * (sign / factors), own.pixels * (sign / factors)
        tallest = np.maximum(peaks.max(axis=1), 0)
        ends.append(np.geomspace(tallest.max() + TINY, tallest.mean() / 3 + TINY, _CANDIDATES))
        usual = _excess(pixels, weights, ends[-1])
        rare = _excess(peaks, weights, ends[-1]) * min(1, _PEAK_PIXELS / network.pixels(name))
        clipping.append(caution * np.maximum(usual, rare))
    rounding = (np.add.outer(*ends) / _STEPS) ** 2 / 12 * (own.importance @ factors**2)
    noise = rounding + np.add.outer(*clipping)
    low, high = np.unravel_index(noise.argmin(), noise.shape)
    return (-float(ends[0][low]), float(ends[1][high])), float(noise[low, high])


def _excess(rows: Array, weights: Array, ends: Array) -> Array:
    """The weighted squared error in a row, from clipping at each of these falling ends."""
    places = np.flatnonzero(rows > ends[-1])
    values, own = rows.ravel()[places].astype(np.float64), weights[places % len(weights)]
    first = len(ends) - np.searchsorted(ends[::-1], values)  # The first end that clips each.
    total, linear, square = (
        np.bincount(first, own * values**power, len(ends)).cumsum() for power in range(3)
    )
    error: Array = np.maximum(square - 2 * ends * linear + ends**2 * total, 0)
    return error[: len(ends)] / len(rows)


def is_rounded(graph: Graph, name: str) -> bool:
    """Whether a tensor is rounded to a range of its own, and not an inherited or a fixed one."""
    producer, readers = graph.producers.get(name), graph.consumers[name]
    if producer and producer.kind in ("pad", "reshape", "transpose", "sigmoid"):
        return False
    return len(readers) != 1 or not (readers[0].kind == "relu" or readers[0].type == "Clip")
