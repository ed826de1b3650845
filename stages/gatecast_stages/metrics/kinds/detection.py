"""A detector's raw head: scores and a box for every place, before any is picked or suppressed."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from gatecast_stages.messages.examples import Panel
from gatecast_stages.metrics.kinds.arithmetic import as_corners, overlap, ramp, share, suppressed
from gatecast_stages.metrics.kinds.boxes import sure_score
from gatecast_stages.metrics.kinds.heads import Arrays, Level, Part, follows, levels_of
from gatecast_stages.metrics.kinds.measure import FOUND, Figure, Measure, Sample
from gatecast_stages.metrics.kinds.output import Output
from gatecast_stages.metrics.kinds.scene import MOST_BOXES, Scene
from gatecast_stages.runner import Array

_LEAST_PEAK = 0.05
"""A head that never scores more than this has seen nothing that could be lost."""
_CLEAR_PEAK = 0.5
"""Few things but a detector give so high a score at rare places, with a box beside it."""
_OVERLAP_PER_ERROR = 1.5
"""About how much overlap a box loses, for each part of error in its encoded values."""
_SAME_OBJECT = 0.45
_LOST_SCORES, _LOST_OVERLAPS = (0.3, 0.7), (0.3, 0.7)
"""A box is lost at half the sure score or half its overlap. Both are counted softly around that."""


class Detection(Measure):
    """Only places where something is found count. Nearly all others stay empty under any damage.

    An object is found at several places, so more places are lost than objects.
    """

    def __init__(self, levels: Sequence[Level]) -> None:
        super().__init__(*(view.output for level in levels for view in level.views))
        self._levels, self.peak = levels, 0.0
        for arrays in zip(*(output.values for output in self.outputs), strict=True):
            for level, tables in zip(levels, self._tables(arrays), strict=True):
                chances = level.chances(tables, level.likely(tables, self.peak))
                self.peak = float(chances.max(initial=self.peak))
            if self.peak > 0.75:  # A higher one would change nothing.
                break
        self._sure = sure_score(self.outputs[0], self.peak)
        self._anchors = {part: _anchors(level, part) for level in levels for part in level.others}
        self.could_mislead = self.peak < _CLEAR_PEAK
        self.figures = {
            "of the detections lost": Figure(0.06, power=0),
            "of scatter in their scores": Figure(0.13),
            "of error in their boxes": Figure(0.15),
        }
        if self._anchors:
            self.figures |= {"of error in their other values": Figure(0.15)}

    @classmethod
    def find(cls, outputs: Sequence[Output]) -> Iterator[Self]:
        if (levels := list(levels_of(outputs))) and (measure := cls(levels)).peak > _LEAST_PEAK:
            yield measure

    def detections(self, arrays: Sample, least: float) -> tuple[Array, bool]:
        """Gives each box's four values, score and class, and whether the head holds no more."""
        parts, whole = [], not self._anchors
        for level, tables in zip(self._levels, self._tables(arrays), strict=True):
            likely = level.likely(tables, least)
            chances, boxes = level.chances(tables, likely), level.boxes(tables, likely)
            places, classes = np.nonzero(chances >= least)
            parts.append(np.column_stack([boxes[places, :4], chances[places, classes], classes]))
            whole &= boxes.shape[1] == 4
        return np.vstack(parts), whole

    def show(self, expected: Sample, found: Sample, scene: Scene) -> Sequence[Panel]:
        sides = [self.detections(side, self._sure)[0] for side in (expected, found)]
        level = self._levels[0]
        classes = level.chances(self._tables(expected)[0], np.arange(1)).shape[1]
        if any(other.corners is None for other in self._levels):
            return scene.boxed(sides, None, classes)
        kept = [_suppressed(rows, bool(level.corners)) for rows in sides]
        return scene.boxed(kept, level.corners, classes)

    def reads(self, expected: Sample) -> bool:
        arrays = dict(zip(self.outputs, expected, strict=True))
        return super().reads(expected) and all(level.fits(arrays) for level in self._levels)

    def finds(self, expected: Sample) -> bool:
        return bool(len(self.detections(expected, self.outputs[0].threshold(FOUND))[0]))

    def count(self, expected: Sample, found: Sample) -> Array:
        levels = map(self._sums, self._levels, self._tables(expected), self._tables(found))
        return np.sum(list(levels), axis=0)  # type: ignore[no-any-return]

    def measured(self, rows: Array) -> Sequence[float]:
        lost, moved, other, found, change, squares, places = rows.sum(axis=0)
        # A shift of all scores shows in what is lost. Scatter foretells the rare losses.
        scatter = max(0, squares - change**2 / places) / places if places else 0
        figures = share(lost, found), scatter**0.5, share(moved, found), share(other, found)
        return figures[: len(self.figures)]

    def _tables(self, arrays: Sample) -> list[Arrays]:
        named = dict(zip(self.outputs, arrays, strict=True))
        return [level.tables(named) for level in self._levels]

    def _sums(self, level: Level, one: Arrays, other: Arrays) -> Array:
        sure = self._sure
        likely = np.flatnonzero(level.likely(one, sure / 2) | level.likely(other, sure / 2))
        mine, theirs = level.chances(one, likely), level.chances(other, likely)
        rows, classes = np.nonzero(np.maximum(mine, theirs) >= sure / 2)
        if not rows.size:
            return np.zeros(7)
        places, mine, theirs = likely[rows], mine[rows, classes], theirs[rows, classes]
        # Many places see a large object, and suppression leaves one box of them.
        weights = 1 / np.sqrt(np.bincount(classes)[classes])
        found = weights * (np.maximum(mine, theirs) >= sure)
        boxes = level.boxes(one, places)
        moved = _moved(boxes, level.boxes(other, places), level.corners)
        faded = 1 - ramp(np.minimum(mine, theirs) / sure, *_LOST_SCORES)
        lost = np.maximum(faded, ramp(moved, *_LOST_OVERLAPS))
        errors = np.zeros(len(places))
        for part in level.others:
            origins = boxes[:, :2] @ self._anchors[part]
            sides = (part.of(side, places) - origins for side in (one, other))
            errors = np.maximum(errors, _relative_error(*sides))
        change = (theirs - mine) * 0.5 / sure  # As if the threshold were a half.
        totals = found @ lost, found @ moved, found @ errors, found.sum()
        return np.array([*totals, weights @ change, weights @ change**2, weights.sum()])


def _suppressed(rows: Array, corners: bool) -> Array:
    return suppressed(rows[np.argsort(-rows[:, 4])], corners, _SAME_OBJECT, MOST_BOXES)


def _anchors(level: Level, part: Part) -> Array:
    """Marks the columns that hold x and y in the picture, which count from their box's own."""
    glances = {view.output: view.glance for view in level.views}
    values, boxes = part.of(glances), level.boxes(glances)
    if level.corners is None or len(values) != len(boxes):
        return np.zeros((2, values.shape[1]))
    return follows(values, boxes[:, :2]).T.astype(float)


def _relative_error(one: Array, other: Array) -> Array:
    size = np.linalg.norm(one, axis=1) + 1e-9
    return np.asarray(np.linalg.norm(one - other, axis=1) / size).clip(max=1)


def _moved(one: Array, other: Array, corners: bool | None) -> Array:
    """Gives the overlap that each box has lost, or an estimate of it where boxes are encoded."""
    error = _relative_error(one, other)
    if corners is None:
        return np.asarray((_OVERLAP_PER_ERROR * error).clip(max=1))
    mine, theirs = (as_corners(boxes.astype(float), corners) for boxes in (one, other))
    return np.asarray(np.maximum(1 - overlap(mine, theirs), error))
