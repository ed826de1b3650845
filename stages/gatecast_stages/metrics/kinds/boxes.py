"""Lists of detected boxes, which may come in any order and number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gatecast_stages.metrics.kinds.measure import Figure, Measure, Output
from gatecast_stages.runner import Array

_SAME_BOX = 0.5
"""The intersection over union from which two boxes of one class show the same thing."""


@dataclass(frozen=True)
class _Columns:
    """Where things stand in the table that a list's outputs make side by side."""

    box: list[int]
    score: int | None
    labels: list[int]
    others: list[int]
    corners: bool
    """Whether a box is two corners, and not a centre and a size."""


class Boxes(Measure):
    """The list is one table, or outputs for its boxes, scores and labels. Its length may stand in
    one more."""

    figures = {  # noqa: RUF012
        "of the boxes lost": Figure(0.03, power=0),
        "of error in their scores": Figure(0.05),
        "of their overlap lost": Figure(0.15),
        "of error in their other values": Figure(0.25),
    }
    any_shape = any_order = True

    def __init__(
        self, lists: Sequence[Output], counts: Sequence[Output], columns: _Columns
    ) -> None:
        super().__init__(*lists, *counts)
        self._lists, self._columns = lists, columns
        best = self._scores(_table_of(lists)).max(initial=0)
        # A model that is never sure on these samples is judged by its best boxes.
        self._sure = lists[0].threshold(min(0.5, 0.7 * best))

    @classmethod
    def find(cls, outputs: Sequence[Output]) -> Iterator[Self]:
        for first in outputs:
            rows = _rows(first, first.values[0])
            if not (first.is_float and rows.ndim == 2 and rows.shape[1] >= 4):
                continue
            lists = [o for o in outputs if _lengths(o) == _lengths(first) and o is not first]
            counts = [o for o in outputs if o.shape in ((), (1,), (1, 1)) and o not in lists]
            counts = [o for o in counts if _is_whole(o.pooled)]
            lists.insert(0, first)
            columns = _columns_of(table := _table_of(lists))
            if columns and (first.stated or _is_list(first, table, columns)):
                yield cls(lists, counts, columns)
                return

    def count(self, expected: Sequence[Array], found: Sequence[Array]) -> Array:
        one, other = self._table(expected), self._table(found)
        scores, theirs = self._scores(one), self._scores(other)
        overlaps = self._overlaps(one, other)
        same = overlaps > _SAME_BOX
        sure, their_sure = scores >= self._sure, theirs >= self._sure
        # A box is lost if the other model lacks it even at half the score.
        lost = (sure & ~(same & (theirs >= self._sure / 2)).any(axis=1)).sum()
        lost += (their_sure & ~(same.T & (scores >= self._sure / 2)).any(axis=1)).sum()
        rows = np.flatnonzero(sure & same.any(axis=1))
        partners = overlaps[rows].argmax(axis=1) if rows.size else rows
        rest, their_rest = (t[:, self._columns.others] for t in (one[rows], other[partners]))
        return np.array([
            lost, sure.sum() + their_sure.sum(),
            np.abs(scores[rows] - theirs[partners]).sum(), rows.size,
            (1 - overlaps[rows, partners]).sum(), rows.size,
            np.abs(rest - their_rest).sum(), np.abs(rest).sum(),
        ], float)  # fmt: skip

    def paired(
        self, expected: Sequence[Array], found: Sequence[Array]
    ) -> tuple[Sequence[Array], Sequence[Array]]:
        one, other = self._table(expected), self._table(found)
        overlaps = self._overlaps(one, other)
        rows = np.flatnonzero((overlaps > 0.9).any(axis=1))
        nearness = overlaps - np.abs(self._scores(one)[:, None] - self._scores(other))
        partners = nearness[rows].argmax(axis=1) if rows.size else rows
        counts = [np.zeros(1)] * (len(expected) - len(self._lists))  # Lost boxes are counted.
        return (
            [_rows(o, a)[rows] for o, a in zip(self._lists, expected, strict=False)] + counts,
            [_rows(o, a)[partners] for o, a in zip(self._lists, found, strict=False)] + counts,
        )

    def _table(self, arrays: Sequence[Array]) -> Array:
        return _joined(self._lists, arrays)

    def _scores(self, table: Array) -> Array:
        return np.ones(len(table)) if self._columns.score is None else table[:, self._columns.score]

    def _overlaps(self, one: Array, other: Array) -> Array:
        """Gives the intersection over union of each two boxes, or 0 if their classes differ."""
        columns = self._columns
        mine, theirs = (as_corners(t[:, columns.box], columns.corners) for t in (one, other))
        alike = (one[:, None, columns.labels] == other[:, columns.labels]).all(axis=-1)
        return np.asarray(overlap(mine[:, None], theirs) * alike)


def as_corners(boxes: Array, already: bool) -> Array:
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    return boxes if already else np.hstack([centres - halves, centres + halves])


def overlap(one: Array, other: Array) -> Array:
    """Gives the intersection over union. A box without any area still overlaps itself."""
    thin = 1e-3 * max(np.abs(one).max(initial=0), 1e-6)
    sides = np.minimum(one[..., 2:], other[..., 2:]) - np.maximum(one[..., :2], other[..., :2])
    shared = (sides + thin).clip(0).prod(axis=-1)
    areas = [(np.abs(b[..., 2:] - b[..., :2]) + thin).prod(axis=-1) for b in (one, other)]
    return np.asarray(shared / (areas[0] + areas[1] - shared))


def _rows(output: Output, array: Array) -> Array:
    """Drops the batch, which the spec tells from a list of one box."""
    shape = output.spec.shape
    batched = len(shape) > 2 or (len(shape) == 2 and shape[0] == 1)
    batched &= len(shape) == array.ndim and (shape[0] == 1 or len(shape) == 3)
    return (
        array.reshape(-1, *array.shape[2:])
        if batched and array.size
        else array[0]
        if batched and len(array)
        else np.atleast_1d(array)
    )


def _lengths(output: Output) -> list[int]:
    return [len(_rows(output, array)) for array in output.values]


def _joined(outputs: Sequence[Output], arrays: Sequence[Array]) -> Array:
    parts = [_rows(output, array) for output, array in zip(outputs, arrays, strict=False)]
    length = min(map(len, parts))
    flat = (p[:length].reshape(length, int(np.prod(p.shape[1:]))) for p in parts)
    # A mask for each box would take too long, and some of its pixels speak for it.
    return np.hstack([part[:, :: part.shape[1] // 256 + 1] for part in flat], dtype=float)


def _table_of(outputs: Sequence[Output]) -> Array:
    samples = list(zip(*(output.values for output in outputs), strict=True))
    tables = [_joined(outputs, arrays)[:1000] for arrays in samples]
    return np.vstack([table for table in tables if table.shape[1] == tables[0].shape[1]])


def _is_whole(values: Array) -> bool:
    return bool(np.all(values == np.rint(values)))


def _columns_of(table: Array) -> _Columns | None:
    """Reads the columns from their values: labels are whole, and scores lie between 0 and 1."""
    if not len(table):
        return None
    every = range(table.shape[1])
    whole = [_is_whole(table[:, column]) for column in every]
    unit = [table[:, column].min() >= 0 and table[:, column].max() <= 1 for column in every]
    for corners in (True, False):
        for start in range(min(4, table.shape[1] - 3)):
            box = table[:, start : start + 4]
            sizes = box[:, 2:] - box[:, :2] if corners else box[:, 2:]
            if sizes.min() >= 0 and sizes.max() > 0 and len(set(whole[start : start + 4])) == 1:
                rest = [column for column in every if not start <= column < start + 4]
                score = next((c for c in rest if unit[c] and not whole[c]), None)
                labels = [column for column in rest if whole[column]][:2]
                others = [column for column in rest if column not in (score, *labels)]
                return _Columns([*range(start, start + 4)], score, labels, others, corners)
    return None


def _is_list(first: Output, table: Array, columns: _Columns) -> bool:
    """Tells a list from a head with a row for every place: its length varies, or it is sorted."""
    lengths = _lengths(first)
    given = {dim for spec in first.inputs for dim in spec.shape}
    free = any(isinstance(dim, str) and dim not in given for dim in first.spec.shape)
    fixed_inputs = all(isinstance(dim, int) for spec in first.inputs for dim in spec.shape[1:])
    if (
        first.sees_pictures
        and fixed_inputs
        and (len(set(lengths)) > 1 or (free and lengths[0] <= 1000))
    ):
        return True
    if columns.score is None or max(lengths) < 3:
        return False
    steps = np.diff(table[:, columns.score])
    return bool(np.count_nonzero(steps > 0) < len(lengths) and np.any(steps < 0))
