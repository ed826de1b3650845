"""Finds channels whose scale is so far below the others' that no overall figure sees them.

A detection head joins boxes (0 to 640) and scores (0 to 1) in one tensor. Comparing every channel
would raise alarms on any rarely active feature, so only a group behind a clear gap counts.
"""

from collections.abc import Sequence

import numpy as np

from gatecast_stages.messages.verification import FaintChannels
from gatecast_stages.runner import Array

MIN_GAP = 8
"""The weakest loud channel's root mean square over the largest value of any faint one."""
MIN_SHARE = 0.05
MIN_VALUES = 4
"""With fewer values in a channel, a logit that happens to be near zero looks like a scale."""
MIN_PEAK = 0.005
"""Below this, faint channels are dead ones."""
MAX_PROBABILITY = 1.001
"""A tensor within this holds probabilities or a unit vector, whose small entries mean little."""


class ChannelSums:
    """Running sums for each channel along one axis."""

    def __init__(self, axis: int, size: int) -> None:
        self.axis, self._size = axis, size
        self._values = 0
        self._peak, self._signal, self._energy, self._product, self._active = np.zeros((5, size))

    def fits(self, array: Array) -> bool:
        return array.ndim > self.axis and bool(array.shape[self.axis] == self._size)

    def add(self, expected: Array, found: Array) -> None:
        one, other = (a.swapaxes(0, self.axis).reshape(self._size, -1) for a in (expected, found))
        self._values += one.shape[1]
        self._peak = np.maximum(self._peak, np.abs(one).max(axis=1))
        self._signal += np.einsum("cv,cv->c", one, one)
        self._energy += np.einsum("cv,cv->c", other, other)
        self._product += np.einsum("cv,cv->c", one, other)
        self._active += np.count_nonzero(one, axis=1)

    def faint(self) -> FaintChannels | None:
        if self._values < MIN_VALUES or self._peak.max() <= MAX_PROBABILITY:
            return None
        live = np.flatnonzero(self._active > self._values / 2)  # A ReLU's rare features are not.
        order = live[np.argsort(self._signal[live])]
        peaks = np.maximum.accumulate(self._peak[order])
        gaps = np.sqrt(self._signal[order[1:]] / self._values) / peaks[:-1]
        if not (splits := np.flatnonzero(gaps >= MIN_GAP)).size:
            return None
        group, peak = order[: splits[-1] + 1], peaks[splits[-1]]
        if len(group) < MIN_SHARE * self._size or peak < MIN_PEAK:
            return None
        norms = np.sqrt(self._signal[group].sum() * self._energy[group].sum())
        return FaintChannels(
            axis=self.axis,
            count=len(group),
            first=int(group.min()),
            peak=peak,
            loud_peak=self._peak.max(),
            cosine=self._product[group].sum() / norms if norms else 0.0,
        )


def channel_sums(shape: Sequence[int]) -> list[ChannelSums]:
    """Channels come first or last, behind the batch."""
    axes = {min(1, len(shape) - 1), len(shape) - 1} if shape else set()
    return [ChannelSums(axis, shape[axis]) for axis in sorted(axes) if shape[axis] > 1]
