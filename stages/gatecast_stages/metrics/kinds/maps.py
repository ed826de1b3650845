"""Probabilities that stand each for itself: a mask, a heat map, or a set of labels."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from gatecast_stages.metrics.kinds.measure import (
    Figure,
    Measure,
    Output,
    ramp,
    share,
    sigmoid,
    thinned,
)
from gatecast_stages.runner import Array

_MOST_VALUES = 1 << 17
_LEAST_PEAK = 0.2
"""A map that never rises to this has found nothing, and what lies below is nobody's concern."""


class Map(Measure):
    """Users cut it at a threshold of their own, so the area is averaged over the usual ones.

    A model's maps share one budget, since a map of a few weak peaks loses more of its area.
    """

    def __init__(self, *outputs: Output) -> None:
        super().__init__(*outputs)
        self.figures = {"of the area lost": Figure(0.04), "of error": Figure(0.1)}
        if outputs[1:]:
            self.figures |= {"of one map's area lost": Figure(0.15)}

    @classmethod
    def find(cls, outputs: Sequence[Output]) -> Iterator[Self]:
        yield from (cls(output) for output in outputs if output.stated)
        if maps := [output for output in outputs if not output.stated and cls.suits(output)]:
            yield cls(*maps)

    @classmethod
    def suits(cls, output: Output) -> bool:
        if not output.is_float or not output.sizes:
            return False
        (low, high), values = output.extremes, output.pooled
        if output.within(0, 1):
            sparse = np.median(values) < 0.15 * high
            return output.ending == "sigmoid" or bool(
                high > 0.5 and (sparse or is_two_toned(values))
            )
        if len(output.sizes) == 3 and output.within(-0.3, 1.3):  # A pose's heat maps.
            return bool(high > 0.3 and np.quantile(np.abs(values), 0.9) < 0.1 * high)
        logits = low < -4 and high > 2 and max(-low, high) < 100 and np.median(np.abs(values)) > 3
        return bool(
            logits
            and output.sees_pictures
            and len(output.sizes) == 2
            and min(output.sizes) >= 16
            and len(output.shape) == 4
        )

    def count(self, expected: Sequence[Array], found: Sequence[Array]) -> Array:
        return np.concatenate(list(map(_sums, self.outputs, expected, found)))

    def measured(self, rows: Array) -> Sequence[float]:
        lost, area, error, size = rows.sum(axis=0).reshape(-1, 4).T
        figures = share(lost.sum(), area.sum()), max(error / size), max(map(share, lost, area))
        return figures[: len(self.figures)]


class Gains(Measure):
    """A mask that is multiplied with its input, as with a sound's spectrum, and is never cut."""

    figures = {"of error": Figure(0.045)}  # noqa: RUF012

    @classmethod
    def suits(cls, output: Output) -> bool:
        return output.mirrors_an_input and not output.sees_pictures and output.within(0, 1)

    def count(self, expected: Sequence[Array], found: Sequence[Array]) -> Array:
        return np.array([np.abs(expected[0] - found[0]).sum(), expected[0].size], float)


def _sums(output: Output, expected: Array, found: Array) -> Array:
    """Gives the area that only one model marks, that which either does, the error, and the size."""
    sides = [thinned(side.ravel(), _MOST_VALUES) for side in (expected, found)]
    logits = not output.within(-0.3, 1.3)
    one, other = map(sigmoid, sides) if logits else sides
    peak = 1 if logits else min(1, max(output.extremes[1], _LEAST_PEAK) / 0.8)
    middle = output.threshold(0.425 * peak)
    mine, theirs = (ramp(x, middle - 0.175 * peak, middle + 0.175 * peak) for x in (one, other))
    area, error = np.abs(mine - theirs).sum(), np.abs(one - other).sum()
    return np.array([area, np.maximum(mine, theirs).sum(), error, one.size], float)


def is_two_toned(values: Array) -> bool:
    """Whether most probabilities lie close to 0 or to 1, as a mask's do and a picture's do not."""
    return bool(np.mean(np.abs(values - 0.5) > 0.42) > 0.6)
