"""Predicts what rounding and clipping a tensor will cost, and picks the range that costs least."""

from dataclasses import dataclass

import numpy as np

from gatecast_stages.calibration.ranges import Range
from gatecast_stages.graph import Graph
from gatecast_stages.recovery.network import Network
from gatecast_stages.runner import Array

_STEPS = 255
_CANDIDATES = 12


@dataclass(frozen=True)
class Caution:
    """How much clipping is feared. The search measures several of these."""

    weight: float = 64.0
    """How many pixels a clipped peak counts as. Unlike rounding, its errors all point one way."""
    share: float = 0.03
    """The least share of its channel that it counts as, since a peak can be a plateau."""
    headroom: float = 1.15
    """How much larger than those seen the peaks of new samples are taken to be."""


def best_range(
    network: Network, name: str, caution: Caution, scales: Array | None = None
) -> tuple[Range, float]:
    """The range and its noise, with the tensor's channels divided by `scales`."""
    own = network.channels[name]
    factors = np.ones(len(own.mean), np.float32) if scales is None else scales.astype(np.float32)
    weights = network.importance[name] * factors**2
    ends, clipping = [], []
    for peaks in (own.lows / -factors, own.highs / factors):
        tallest = peaks.argmax(axis=1)
        heights = np.maximum(peaks[np.arange(len(peaks)), tallest], 0) * caution.headroom
        ends.append(np.linspace(heights.max(), heights.mean() / caution.headroom, _CANDIDATES))
        # A channel that is seldom on looks unimportant, but a peak in it is no less real.
        at_peak = np.maximum(weights[tallest], weights.mean())
        excess = np.maximum(heights - ends[-1][:, None], 0) ** 2 @ at_peak / len(peaks)
        clipping.append(excess * max(caution.weight / network.pixels(name), caution.share))
    rounding = (np.add.outer(*ends) / _STEPS) ** 2 / 12 * weights.sum()
    noise = rounding + np.add.outer(*clipping)
    low, high = np.unravel_index(noise.argmin(), noise.shape)
    return (-float(ends[0][low]), float(ends[1][high])), float(noise[low, high])


def is_rounded(graph: Graph, name: str) -> bool:
    """False where a tensor keeps its input's scale, has a fixed one, or is fused away."""
    producer, readers = graph.producers.get(name), graph.consumers[name]
    if producer and producer.kind in ("pad", "reshape", "transpose", "sigmoid"):
        return False
    return len(readers) != 1 or not (readers[0].kind == "relu" or readers[0].type == "Clip")
