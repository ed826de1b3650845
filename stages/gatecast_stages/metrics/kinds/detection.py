"""A detector's raw head: scores and a box for every place, before any is picked or suppressed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gatecast_stages.metrics.kinds.boxes import as_corners, overlap
from gatecast_stages.metrics.kinds.measure import (
    Figure,
    Measure,
    Output,
    ramp,
    share,
    sigmoid,
    softmax,
    thinned,
)
from gatecast_stages.runner import Array

_LEAST_PLACES = 16
_WIDEST_BOX = 132
"""Four sides as distributions over up to 33 bins."""
_LEAST_PEAK = 0.05
"""A head that never scores more than this has seen nothing that could be lost."""

Reading = Callable[[Array], Array]


@dataclass(frozen=True)
class _Level:
    """The outputs that share one grid of places."""

    members: list[int]
    scores: Callable[[Sequence[Array]], Array]
    """From their tables to the probability of each class at each place."""
    boxes: Callable[[Sequence[Array]], Array]


class Detection(Measure):
    """Only places where something is found count. Nearly all others stay empty under any damage.

    An object is found at several places, so more places are lost than objects.
    """

    figures = {  # noqa: RUF012
        "of the detections lost": Figure(0.06, power=0),
        "of scatter in their scores": Figure(0.13),
        "of error in their boxes": Figure(0.15),
    }

    def __init__(self, outputs: Sequence[Output], levels: Sequence[_Level]) -> None:
        super().__init__(*outputs)
        self._levels = levels
        samples = list(zip(*(output.values for output in outputs), strict=True))
        read = [part for arrays in samples[:16] for part in self._read(arrays)]
        self.peak = max(float(scores.max()) for scores, _ in read)
        self._sure = outputs[0].threshold(min(0.5, 0.7 * self.peak))
        self._corners = _form_of(
            [boxes[s.max(axis=1) >= self._sure / 2] for s, boxes in read], read[0][1]
        )

    @classmethod
    def find(cls, outputs: Sequence[Output]) -> Iterator[Self]:
        grids: dict[int, list[Output]] = defaultdict(list)
        for output in outputs:
            fits = output.is_float and output.sizes and (output.sees_pictures or output.stated)
            if (
                fits
                and len(output.shape) > 1
                and len(table := _table(output, output.values[0])) >= _LEAST_PLACES
            ):
                grids[len(table)].append(output)
        members: list[Output] = []
        levels = []
        for grid in grids.values():
            if level := _level_of(grid, len(members)):
                levels.append(level)
                members += grid
        if levels and (measure := cls(members, levels)).peak > _LEAST_PEAK:
            yield measure

    def count(self, expected: Sequence[Array], found: Sequence[Array]) -> Array:
        sums, sure = np.zeros(6), self._sure
        for (one, boxes), (other, theirs) in zip(
            self._read(expected), self._read(found), strict=True
        ):
            places, classes = np.nonzero(np.maximum(one, other) >= sure / 2)
            mine, its = one[places, classes], other[places, classes]
            # Many places see a large object, and suppression leaves one box of them.
            weights = 1 / np.sqrt(np.bincount(classes)[classes]) if places.size else places
            high, low = np.maximum(mine, its), np.minimum(mine, its)
            found_here = weights * (high >= sure)
            moved = self._moved(boxes[places], theirs[places])
            lost = np.maximum(ramp(-low, -0.7 * sure, -0.3 * sure), ramp(moved, 0.3, 0.7))
            change = (its - mine) * 0.5 / sure
            sums += [
                found_here @ lost, found_here @ moved, found_here.sum(),
                weights @ change, weights @ change**2, weights.sum(),
            ]  # fmt: skip
        return sums

    def measured(self, rows: Array) -> Sequence[float]:
        lost, moved, found, change, squares, places = rows.sum(axis=0)
        # A shift of all scores shows in what is lost. Scatter foretells the rare losses.
        scatter = max(0, squares - change**2 / places) / places if places else 0
        return share(lost, found), scatter**0.5, share(moved, found)

    def _read(self, arrays: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
        for level in self._levels:
            tables = [_table(self.outputs[member], arrays[member]) for member in level.members]
            yield level.scores(tables), level.boxes(tables)

    def _moved(self, one: Array, other: Array) -> Array:
        """Gives the overlap that each box has lost or, where it is encoded, its relative error."""
        size = np.linalg.norm(one, axis=1) + 1e-9
        error = np.asarray(np.linalg.norm(one - other, axis=1) / size).clip(max=1)
        if self._corners is None:
            return np.asarray((1.5 * error).clip(max=1))
        mine, theirs = (as_corners(boxes[:, :4], self._corners) for boxes in (one, other))
        return np.asarray(np.maximum(1 - overlap(mine, theirs), error))


def _table(output: Output, array: Array) -> Array:
    """Gives a row for each place. The values of a place lie along the first axis or the last."""
    shape = output.shape[output.has_batch :]
    if len(shape) == 1:
        return array.reshape(-1, 1)
    if len(shape) == 2:
        first = shape[0] < shape[1] and (output.alone or shape[1] > 400 or shape[0] <= 6)
    else:
        channels_first = any(
            spec.shape[1] in (1, 3) for spec in output.inputs if len(spec.shape) == 4
        )
        first = (
            len(shape) == 3
            and channels_first
            and shape[1] <= 4 * shape[2]
            and shape[2] <= 4 * shape[1]
        )
    moved = np.moveaxis(array, int(output.has_batch), -1) if first else array
    return moved.reshape(-1, moved.shape[-1])


def _level_of(grid: Sequence[Output], start: int) -> _Level | None:
    """Recognises scores beside boxes, in one output or in several."""
    tables = [np.vstack([thinned(_table(o, a), 2048) for a in o.values[:16]]) for o in grid]
    members = list(range(start, start + len(grid)))
    if len(grid) == 1:
        return _joined_level(tables[0], members) if len(grid[0].sizes) > 1 else None
    readings = [_reading(table) for table in tables]
    scored = [place for place, reading in enumerate(readings) if reading]
    others = [place for place, reading in enumerate(readings) if not reading]
    others.sort(key=lambda place: tables[place].shape[1] != 4)
    if not scored or not any(4 <= tables[place].shape[1] <= _WIDEST_BOX for place in others):
        return None

    def scores(tables: Sequence[Array]) -> Array:
        parts = [reading(tables[place]) for place in scored if (reading := readings[place])]
        widest = max(parts, key=lambda part: part.shape[1])
        # One score for "an object" may go with those of the classes.
        return (
            widest * parts[0 if parts[0] is not widest else -1]
            if parts[1:] and min(p.shape[1] for p in parts) == 1 < widest.shape[1]
            else np.hstack(parts)
        )

    return _Level(members, scores, lambda tables: np.hstack([tables[place] for place in others]))


def _joined_level(table: Array, members: list[int]) -> _Level | None:
    """Reads four values of a box, then the scores, then perhaps more about the object."""
    if table.shape[1] < 5 or _reading(table[:, :2]) or not (first := _reading(table[:, 4:5])):
        return None
    unit = (table.min(axis=0) >= 0) & (table.max(axis=0) <= 1)
    alike = unit if first is not sigmoid else np.median(table, axis=0) < -1
    end = 4 + int(np.argmin([*alike[4:], False]))
    scores = first(table[:, 4:end])
    # At the places where the first score is highest, an objectness has a class beside it.
    top = scores[np.argsort(scores[:, 0])[-10:]]
    objectness = scores.shape[1] > 1 and top[:, 1:].max(axis=1).mean() > 0.5 * max(
        top[:, 0].mean(), 0.5
    )

    def read(tables: Sequence[Array]) -> Array:
        scores = first(tables[0][:, 4:end])
        return scores[:, 1:] * scores[:, :1] if objectness else scores

    return _Level(members, read, lambda tables: np.delete(tables[0], slice(4, end), axis=1))


def _reading(table: Array) -> Reading | None:
    """Gives the way from these values to probabilities, if nearly all places are empty by it."""
    unit = table.min() >= 0 and table.max() <= 1
    if table.shape[1] > 1:
        normalised = unit and np.allclose(table.sum(axis=1), 1, atol=0.02)
        counts = np.bincount(table.argmax(axis=1))
        empty = int(counts.argmax())  # The class that stands for "nothing".
        leads = counts.max() > 0.6 * len(table) and empty in (0, table.shape[1] - 1)
        if leads and normalised:
            return lambda scores: np.delete(scores, empty, axis=1)
        if (
            leads
            and table.shape[1] != 4
            and table.min() < 0
            and np.median(softmax(table)[:, empty]) > 0.7
            and np.median(table[:, empty]) > -1
        ):
            return lambda scores: np.delete(softmax(scores), empty, axis=1)
    if unit:
        return np.asarray if np.median(table, axis=0).max() < 0.1 else None
    return sigmoid if np.median(table, axis=0).max() < -2 else None


def _form_of(found: Sequence[Array], every: Array) -> bool | None:
    """Whether boxes are corners, or a centre and a size. None where they are encoded.

    A decoded box lies where its place does, so its first values span the picture.
    """
    boxes = np.vstack([part[:, :4] for part in found])
    if not len(boxes) or np.mean(every[:, :2] < 0) > 0.15:
        return None
    if np.all(boxes[:, 2:] > boxes[:, :2]) and np.mean(every[:, 2:4] > every[:, :2]) > 0.99:
        return True
    along = np.corrcoef(np.arange(len(every) // 2), every[: len(every) // 2, :2].T)[0, 1:]
    return False if every[:, 2:4].min() >= 0 and np.nanmax(along) > 0.7 else None
