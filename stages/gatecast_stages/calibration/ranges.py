"""From statistics to the range of each activation. The same for every format."""

from collections.abc import Callable

import numpy as np

from gatecast_stages.calibration.statistics import Statistics, occupied_bins
from gatecast_stages.options.calibrate import RangeMethod
from gatecast_stages.runner import Array

Range = tuple[float, float]
Bins = tuple[Array, Array, Array]

HUGE = 1e20
"""Values past this are stand-ins for infinity, as in attention masks, and have no range."""
_LEAST_SHARE = 1e-6
"""A tensor that is nearly always zero would get a range with nothing else in it."""
_SHRINKS = np.geomspace(1, 1 / 32, 41)


def choose_ranges(
    statistics: Statistics, method: RangeMethod, percentile: float = 99.99, levels: int = 256
) -> dict[str, Range]:
    """Choose a range that holds zero for each tensor. One with no usable range is left out."""
    if method not in ("mean", "minmax") and not statistics.histograms.size:
        raise ValueError(f"{method} ranges need a calibration with histograms")
    ranges: dict[str, Range] = {}
    limits = statistics.mean_extremes if method == "mean" else statistics.extremes
    for index, name in enumerate(statistics.names.tolist()):
        if not (np.abs(statistics.extremes[index]) < HUGE).all():
            continue
        low, high = min(float(limits[index, 0]), 0.0), max(float(limits[index, 1]), 0.0)
        ranges[name] = (low, high)
        if method in ("mean", "minmax") or low == high:
            continue
        bins = occupied_bins(statistics.histograms[index])
        if not bins[2].size:
            continue  # The values of a bounded tensor, such as a sigmoid's, are not counted.
        if method == "percentile":
            found = _percentile(bins, (low, high), percentile / 100)
        else:
            loss = _squared_error if method == "mse" else _divergence
            found = _least(loss, bins, (low, high), levels)
        if found[1] - found[0] > _LEAST_SHARE * (high - low):
            ranges[name] = found
    return ranges


def _percentile(bins: Bins, limits: Range, share: float) -> Range:
    if share == 1:
        return limits
    edges, below = _cumulative(bins)
    low, high = np.interp([1 - share, share], below, edges)
    return float(np.clip(low, limits[0], 0)), float(np.clip(high, 0, limits[1]))


def _cumulative(bins: Bins) -> tuple[Array, Array]:
    """The distribution function, as the corners of a piecewise linear curve."""
    low, high, counts = bins
    after = np.cumsum(counts)
    below = np.stack([after - counts, after], axis=1).ravel() / after[-1]
    return np.stack([low, high], axis=1).ravel(), below


def _least(
    loss: Callable[[Bins, Array, Array, int], Array], bins: Bins, limits: Range, levels: int
) -> Range:
    """Find the range with the least loss. The ends barely interact, so each shrinks in turn."""
    lows, highs = limits[0] * _SHRINKS, limits[1] * _SHRINKS
    low, high = limits
    for _ in range(2):
        high = highs[loss(bins, np.full_like(highs, low), highs, levels).argmin()]
        low = lows[loss(bins, lows, np.full_like(lows, high), levels).argmin()]
    return float(low), float(high)


def _squared_error(bins: Bins, lows: Array, highs: Array, levels: int) -> Array:
    values, counts = (bins[0] + bins[1]) / 2, bins[2]
    clipping = values - values.clip(lows[:, None], highs[:, None])
    step = (highs - lows)[:, None] / (levels - 1)
    rounding = np.minimum(step**2 / 12, values**2)  # Zero is always exact.
    error: Array = np.where(clipping == 0, rounding, clipping**2) @ counts
    return error


def _divergence(bins: Bins, lows: Array, highs: Array, levels: int) -> Array:
    """Kullback-Leibler divergence of the clipped distribution from its quantized copy."""
    not_zero = np.maximum(-bins[0], bins[1]) > np.finfo(np.float32).tiny
    if not not_zero.any():
        return np.zeros_like(lows)
    # ReLU's spike at zero is exact in any range, and would swamp the rest.
    edges, below = _cumulative((bins[0][not_zero], bins[1][not_zero], bins[2][not_zero]))
    levels, detail, floor = min(levels, 256), 8, 1e-12
    grid = np.interp(np.linspace(lows, highs, levels * detail + 1, axis=1), edges, below)
    clipped = np.diff(grid)
    coarse = clipped.reshape(len(lows), levels, detail).mean(axis=2).repeat(detail, axis=1) + floor
    clipped[:, 0] += grid[:, 0]
    clipped[:, -1] += 1 - grid[:, -1]
    coarse /= coarse.sum(axis=1, keepdims=True)
    divergence: Array = (clipped * np.log((clipped + floor) / coarse)).sum(axis=1)
    return divergence
