"""Lists of detected boxes, which may come in any order and number."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from gatecast_stages.messages.examples import Panel
from gatecast_stages.metrics.kinds.box_lists import BoxList, Found, list_from
from gatecast_stages.metrics.kinds.measure import FOUND, Figure, Measure, Sample
from gatecast_stages.metrics.kinds.output import Output
from gatecast_stages.metrics.kinds.scene import Scene
from gatecast_stages.runner import Array

_SAME_BOX, _EQUAL_BOX = 0.5, 0.9
"""The intersections over union from which two boxes show one thing, and from which they are one."""


def sure_score(output: Output, peak: float) -> float:
    """Gives the score from which a box counts. A model that is never sure is judged by its best."""
    return output.threshold(min(0.5, 0.7 * peak))


class Boxes(Measure):
    """The list is one table, or outputs for its boxes, scores and labels. Its length may stand in
    one more, and is then judged by the boxes that it cuts off."""

    figures: Mapping[str, Figure] = {
        "of the boxes lost": Figure(0.03, power=0),
        "of error in their scores": Figure(0.05),
        "of their overlap lost": Figure(0.15),
        "of error in their other values": Figure(0.15),
    }
    any_shape, could_mislead = True, False

    def __init__(self, layout: BoxList, *length: Output) -> None:
        super().__init__(*layout.outputs, *length)
        self._layout, self._length = layout, length
        samples = zip(*(output.values for output in self.outputs), strict=True)
        peak = max(layout.read(arrays).scores.max(initial=0) for arrays in samples)
        self._sure = sure_score(self.outputs[0], peak)

    @classmethod
    def find(cls, outputs: Sequence[Output]) -> Iterator[Self]:
        for first in outputs:
            if layout := list_from(first, outputs):
                yield cls(layout, *list(filter(layout.is_length, outputs))[:1])
                return

    def detections(self, arrays: Sample, least: float) -> tuple[Array, bool]:
        """Gives each box's four values, score and class, and whether the list holds no more."""
        found = self._layout.read(arrays)
        classes = found.labels[:, -1] if self._layout.labels else np.zeros(len(found.scores))
        rows = np.column_stack([found.written, found.scores, classes])
        return rows[found.scores >= least], not any(part.shape[1] for part in found.others)

    def show(self, expected: Sample, found: Sample, scene: Scene) -> Sequence[Panel]:
        sides = [self.detections(side, self._sure)[0] for side in (expected, found)]
        return scene.boxed(sides, self._layout.corners)

    def for_floats(self) -> Measure:
        return _EqualBoxes(self._layout, *self._length)

    def reads(self, expected: Sample) -> bool:
        return self._layout.fits(expected)

    def finds(self, expected: Sample) -> bool:
        return bool(len(self.detections(expected, self.outputs[0].threshold(FOUND))[0]))

    def can_pair(self, expected: Sample, found: Sample) -> bool:
        if not self._layout.fits(found):
            return False
        one, other = self._layout.read(expected), self._layout.read(found)
        return [a.shape[1:] for a in one.rows] == [b.shape[1:] for b in other.rows]

    def count(self, expected: Sample, found: Sample) -> Array:
        one, other = self._layout.read(expected), self._layout.read(found)
        overlaps = one.overlaps(other)
        same = overlaps > _SAME_BOX
        sure, their_sure = (side.scores >= self._sure for side in (one, other))
        # A box is lost if the other model lacks it even at half the score.
        lost = (sure & ~(same & (other.scores >= self._sure / 2)).any(axis=1)).sum()
        lost += (their_sure & ~(same.T & (one.scores >= self._sure / 2)).any(axis=1)).sum()
        rows = np.flatnonzero(sure & same.any(axis=1))
        partners = _partners(one, other, overlaps, rows)
        sums = [
            (lost, sure.sum() + their_sure.sum()),
            (np.abs(one.scores[rows] - other.scores[partners]).sum(), rows.size),
            ((1 - overlaps[rows, partners]).sum(), rows.size),
            *(_error(a[rows], b[partners]) for a, b in zip(one.others, other.others, strict=True)),
        ]
        return np.ravel(sums).astype(float)

    def measured(self, rows: Array) -> Sequence[float]:
        lost, scores, moved, *others = super().measured(rows)
        return lost, scores, moved, max(others)

    def paired(self, expected: Sample, found: Sample) -> tuple[Sample, Sample]:
        one, other = self._layout.read(expected), self._layout.read(found)
        overlaps = one.overlaps(other)
        rows = np.flatnonzero((overlaps > _EQUAL_BOX).any(axis=1))
        partners = _partners(one, other, overlaps, rows)
        length = [np.zeros(0)] * len(self._length)
        return [a[rows] for a in one.rows] + length, [b[partners] for b in other.rows] + length


class _EqualBoxes(Boxes):
    """Asks for every box again, whatever its score. The pairs are then compared value by value.

    A tie can still decide which of two boxes suppresses the other, or is the last in the list.
    """

    figures = {"of the boxes without an equal": Figure(0.005, power=0)}  # noqa: RUF012

    def count(self, expected: Sample, found: Sample) -> Array:
        one, other = self._layout.read(expected), self._layout.read(found)
        equal = one.overlaps(other) > _EQUAL_BOX
        unmatched = np.concatenate([~equal.any(axis=1), ~equal.any(axis=0)])
        # Copies of one box all have an equal, so the lengths are compared too.
        missing = max(unmatched.sum(), abs(len(one.scores) - len(other.scores)))
        return np.array([missing, unmatched.size], float)

    def measured(self, rows: Array) -> Sequence[float]:
        return Measure.measured(self, rows)


def _partners(one: Found, other: Found, overlaps: Array, rows: Array) -> Array:
    """Gives the other list's nearest row for each of these."""
    nearness = overlaps[rows] - np.abs(one.scores[rows, None] - other.scores)
    nearness[overlaps[rows] <= _SAME_BOX] = -np.inf
    return nearness.argmax(axis=1) if rows.size else rows


def _error(one: Array, other: Array) -> tuple[float, float]:
    """Sums the error of each box's points or mask, and how far they spread around their mean."""
    if not one.size:
        return 0, 0
    one = one.astype(np.float32)
    centred = one - one.mean(axis=1, keepdims=True) if one.shape[1] > 2 else one
    return np.abs(one - other).sum(), np.abs(centred).sum()
