"""Widens ranges for the peaks that the samples did not show, where that costs little.

A range fitted to some samples clips others, and no measurement on the same samples can tell.
"""

from collections.abc import Mapping

import numpy as np

from gatecast_stages.calibration.ranges import Range
from gatecast_stages.recovery.gradients import TINY
from gatecast_stages.recovery.network import Network
from gatecast_stages.recovery.noise import rounding_noise
from gatecast_stages.runner import Array

_SHARE = 0.1
"""The predicted noise of the whole model may grow by this much, its head apart."""
_MOST = 1.5
_POWER = 0.75


def with_headroom(network: Network, fitted: Mapping[str, Range], noise: float) -> dict[str, Range]:
    """`noise` is what the fitted ranges are predicted to add, in all."""
    if not fitted:
        return {}
    now = np.array(list(fitted.values()))
    wanted = np.array([_likely_extent(network, name) for name in fitted])
    unit = np.array([rounding_noise(1, network.channels[n].importance) for n in fitted]) + TINY
    span, most = np.ptp(now, axis=1), np.ptp(wanted, axis=1)
    costs = unit * np.maximum(most**2 - span**2, 0)
    # A peak clipped behind the last picture is lost to the answer: no other pixel makes up for it.
    pictures = np.flatnonzero([network.pixels(name) > 1 for name in fitted])
    in_head = np.arange(len(fitted)) > (pictures[-1] if pictures.size else len(fitted))
    spent = np.where(in_head, costs, np.minimum(costs, _cap(costs * ~in_head, _SHARE * noise)))
    affordable = np.sqrt(span**2 + spent / unit)
    way = ((affordable - span) / np.maximum(most - span, TINY)).clip(0, 1)
    ends = now + way[:, None] * (wanted - now)
    return {name: (low, high) for name, (low, high) in zip(fitted, ends.tolist(), strict=True)}


def _likely_extent(network: Network, name: str) -> Range:
    """The more the samples' peaks differ, the further the next may be past the tallest."""
    own, ends = network.channels[name], []
    for peaks in (-own.lows.min(axis=1), own.highs.max(axis=1)):
        tallest, usual = max(float(peaks.max()), 0), max(float(np.median(peaks)), TINY)
        ends.append(tallest * min((tallest / usual) ** _POWER, _MOST))
    return -ends[0], ends[1]


def _cap(costs: Array, total: float) -> float:
    """The most that each may have, so that together they have this total."""
    rising = np.sort(costs)
    shares = (total - (rising.cumsum() - rising)) / np.arange(len(costs), 0, -1)
    return float(shares.max())
