"""Widens the ranges behind the last picture, for the peaks that the samples did not show.

A peak that is clipped there is lost to the answer, since no other pixel makes up for it. No
measurement on the samples that the ranges were fitted to can tell. In pictures, the coarser steps
cost more than the room saves.
"""

from collections.abc import Sequence

import numpy as np

from gatecast_stages.calibration.ranges import Range
from gatecast_stages.quantization.recovery.gradients import TINY
from gatecast_stages.quantization.recovery.network import Network
from gatecast_stages.quantization.recovery.survey import Channels

_MOST = 1.5
_POWER = 0.75


def head_ranges(network: Network, names: Sequence[str]) -> dict[str, Range]:
    """Widen the ranges after the last picture among `names`, which are in running order."""
    pictures = [place for place, name in enumerate(names) if network.pixels(name) > 1]
    head = names[pictures[-1] + 1 :] if pictures else ()
    return {name: _likely_extent(network.channels[name]) for name in head}


def _likely_extent(own: Channels) -> Range:
    """Extend a range past its tallest peaks, the further the more the samples' peaks differ."""
    ends = []
    for peaks in (-own.lows.min(axis=1), own.highs.max(axis=1)):
        tallest, usual = max(float(peaks.max()), 0), max(float(np.median(peaks)), TINY)
        ends.append(tallest * min((tallest / usual) ** _POWER, _MOST))
    return -ends[0], ends[1]
