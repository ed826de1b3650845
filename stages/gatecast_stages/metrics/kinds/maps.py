"""Probabilities that stand each for itself: a mask, a heat map, or a set of labels."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np

from gatecast_stages.messages.examples import Panel
from gatecast_stages.messages.verification import Loss
from gatecast_stages.metrics.kinds.arithmetic import ramp, share, sigmoid, thinned
from gatecast_stages.metrics.kinds.drawing import curves, difference, planes, ranked, tinted
from gatecast_stages.metrics.kinds.measure import FOUND, Figure, Measure, Sample
from gatecast_stages.metrics.kinds.output import Output
from gatecast_stages.metrics.kinds.scene import Scene
from gatecast_stages.runner import Array

LEAST_SIDE = 16
_MOST_VALUES, _MOST_GAINS = 1 << 17, 1 << 9
"""Of one sample. Past these, only some are read."""
_ROUGHLY_UNIT = (-0.3, 1.3)
"""A heat map that no sigmoid ends overshoots by so much. Wider values are logits."""
_CUTS = (0.25, 0.6)
"""The thresholds at which users cut a map that reaches `_FULL_PEAK`. A weaker one is cut lower."""
_FULL_PEAK = 0.8
_LEAST_PEAK = 0.2
"""Below this, the cuts are lowered no further."""
_EMPTY_PEAK = 0.05
"""Probabilities that never rise to this have found nothing, and only have to stay low."""


class Map(Measure):
    """Users cut it at a threshold of their own, so the area is averaged over the usual ones.

    A model's maps share one budget, since a map of a few weak peaks loses more of its area.
    """

    def __init__(self, *outputs: Output) -> None:
        super().__init__(*outputs)
        self.figures = {"of the area lost": Figure(0.04), "of error": Figure(0.1)}
        if outputs[1:]:
            self.figures |= {"of one map's area lost": Figure(0.15)}
        self.could_mislead = not any(output.within(0, _EMPTY_PEAK) for output in outputs)

    @classmethod
    def find(cls, outputs: Sequence[Output]) -> Iterator[Self]:
        singles = list(super().find(outputs))
        if singles and not outputs[0].stated:
            return iter([cls(*(single.outputs[0] for single in singles))])
        return iter(singles)

    @classmethod
    def suits(cls, output: Output) -> bool:
        if not output.is_float or not output.sizes or output.may_be_state:
            return False
        return _has_probabilities(output) or _is_heat_map(output) or _has_mask_logits(output)

    def finds(self, expected: Sample) -> bool:
        return any(
            (array.max() if output.within(*_ROUGHLY_UNIT) else sigmoid(array.max()))
            >= output.threshold(FOUND)
            for output, array in zip(self.outputs, expected, strict=True)
        )

    def count(self, expected: Sample, found: Sample) -> Array:
        return np.concatenate(list(map(_sums, self.outputs, expected, found)))

    def measured(self, rows: Array) -> Sequence[float]:
        lost, area, error, size = rows.sum(axis=0).reshape(-1, 4).T
        figures = share(lost.sum(), area.sum()), max(error / size), max(map(share, lost, area))
        return figures[: len(self.figures)]

    def change(self, rows: Array) -> Loss:
        """Takes the error, since a map that is nearly empty loses all of its area for nothing."""
        name = "of error"
        return Loss(name=name, value=self.measured(rows)[1], limit=self.figures[name].limit)

    def show(self, expected: Sample, found: Sample, scene: Scene) -> Sequence[Panel]:
        maps = (
            [side if output.within(*_ROUGHLY_UNIT) else sigmoid(side) for side in sides]
            for output, *sides in zip(self.outputs, expected, found, strict=True)
        )
        one, other = max(maps, key=lambda pair: np.abs(pair[0] - pair[1]).mean())
        if np.squeeze(one).ndim == 1:
            name = partial(scene.class_name, count=one.size)
            return [ranked(side.ravel(), name) for side in (one, other)]
        mine, theirs = planes(one), planes(other)
        if mine is None or theirs is None:
            return curves(one, other)
        tints = (tinted(scene.picture, s.max(axis=-1), s.argmax(axis=-1)) for s in (mine, theirs))
        return [*tints, difference(mine, theirs)]


class Gains(Measure):
    """A mask that is multiplied with its input, as with a sound's spectrum, and is never cut."""

    figures = {"of error": Figure(0.045)}  # noqa: RUF012
    misses_scale = True

    @classmethod
    def suits(cls, output: Output) -> bool:
        masks = output.may_be_state or (output.has_an_inputs_shape and output.ending == "sigmoid")
        return masks and output.is_float and output.within(0, 1) and not output.sees_pictures

    def finds(self, expected: Sample) -> bool:
        return bool(expected[0].max() >= FOUND)

    def count(self, expected: Sample, found: Sample) -> Array:
        sides = [thinned(side[0].ravel(), _MOST_GAINS) for side in (expected, found)]
        return np.column_stack(sides).astype(float)

    def measured(self, rows: Array) -> Sequence[float]:
        one, other = rows.T
        volume = share(*np.abs(rows).sum(axis=0))  # A change of all gains alike spoils nothing.
        return [float(np.abs(one - volume * other).mean())]


def is_two_toned(values: Array) -> bool:
    """Whether most probabilities lie close to 0 or to 1, as a mask's do and a picture's do not."""
    return bool(np.mean(np.abs(values - 0.5) > 0.42) > 0.6)


def has_two_sides(output: Output) -> bool:
    return sum(size >= LEAST_SIDE for size in output.sizes) >= 2


def is_plane(output: Output) -> bool:
    """Whether it has one value for each place in a picture."""
    flat = output.sees_pictures and len(output.shape) == 4 and len(output.sizes) == 2
    return flat and has_two_sides(output)


def _has_probabilities(output: Output) -> bool:
    """Tells them from coordinates and other amounts between 0 and 1, which lie all over."""
    if not output.within(0, 1):
        return False
    peak, squashed = output.extremes[1], output.ending == "sigmoid"
    mostly_low = np.median(output.pooled) < 0.15 * peak
    if (mostly_low or is_two_toned(output.pooled)) and (squashed or peak > 0.5):
        return True
    return squashed and has_two_sides(output)


def _is_heat_map(output: Output) -> bool:
    """Whether it has a few peaks on a floor near 0, in one plane for each of a figure's points."""
    if len(output.sizes) != 3 or not output.within(*_ROUGHLY_UNIT):
        return False
    peak = output.extremes[1]
    return bool(peak > _LEAST_PEAK and np.quantile(np.abs(output.pooled), 0.9) < 0.1 * peak)


def _has_mask_logits(output: Output) -> bool:
    """Whether it is one plane over a picture, whose sigmoid is a mask."""
    if not is_plane(output):
        return False
    low, high = output.extremes
    return low < -4 and high > 2 and is_two_toned(sigmoid(output.pooled))


def _sums(output: Output, expected: Array, found: Array) -> Array:
    """Gives the area that only one model marks, that which either does, the error, and the size."""
    sides = [thinned(a.ravel(), _MOST_VALUES).astype(np.float32) for a in (expected, found)]
    logits = not output.within(*_ROUGHLY_UNIT)
    one, other = map(sigmoid, sides) if logits else sides
    strength = 1 if logits else min(1, max(output.extremes[1], _LEAST_PEAK) / _FULL_PEAK)
    low, high = np.multiply(_CUTS, strength).tolist()
    middle, reach = output.threshold((low + high) / 2), (high - low) / 2
    reach = min(reach, middle / 2) or reach  # A low threshold must leave zero unmarked.
    mine, theirs = (ramp(side, middle - reach, middle + reach) for side in (one, other))
    area, error = np.abs(mine - theirs).sum(), np.abs(one - other).sum()
    return np.array([area, np.maximum(mine, theirs).sum(), error, one.size], float)
