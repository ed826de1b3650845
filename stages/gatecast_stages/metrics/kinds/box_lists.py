"""Finds the outputs that make up a list of boxes, and what each of their columns holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gatecast_stages.metrics.kinds.arithmetic import as_corners, overlap
from gatecast_stages.metrics.kinds.measure import Sample
from gatecast_stages.metrics.kinds.output import Output
from gatecast_stages.runner import Array

_WIDEST_ROW = 64
"""A box, a score, a label, and a body's 17 points with a score each."""
_MOST_LEADING = 3
"""The columns that may come before the box: the picture's number, a label and a score."""
_MOST_ROWS = 2000
"""A longer list has had nothing suppressed, and matching its rows would take too long."""


@dataclass(frozen=True)
class Found:
    """One sample's list."""

    rows: Sequence[Array]
    """Each output, cut to the list's length."""
    written: Array
    """The four values of each box, as the model gives them."""
    boxes: Array
    """The same as corners."""
    scores: Array
    labels: Array
    others: Sequence[Array]
    """For each output, the columns that are none of those."""

    def overlaps(self, other: "Found") -> Array:
        """Gives the intersection over union of each two boxes, or 0 if their classes differ."""
        mine, theirs = np.nonzero((self.labels[:, None] == other.labels).all(axis=-1))
        table = np.zeros((len(self.boxes), len(other.boxes)))
        table[mine, theirs] = overlap(self.boxes[mine], other.boxes[theirs])
        return table


@dataclass(frozen=True)
class BoxList:
    """Columns are counted through the outputs, side by side."""

    outputs: Sequence[Output]
    """Those with a row for each box, the narrow ones first."""
    box: list[int]
    corners: bool
    """Whether a box is two corners, and not a centre and a size."""
    score: int | None
    labels: list[int]

    def read(self, arrays: Sample) -> Found:
        """Reads the list. An array after those of its outputs says how many rows are filled."""
        rows = [_rows(o, array) for o, array in zip(self.outputs, arrays, strict=False)]
        filled = [max(int(count.flat[0]), 0) for count in arrays[len(rows) :]]
        length = min([*map(len, rows), *filled])
        rows = [part[:length] for part in rows]
        table = _table([part for part in rows if _is_narrow(part)])
        used = [*self.box, *self.labels, *([] if self.score is None else [self.score])]
        others, start = [], 0
        for part in map(_flat, rows):
            own = [column - start for column in used if 0 <= column - start < part.shape[1]]
            others.append(np.delete(part, own, axis=1) if own else part)
            start += part.shape[1]
        scores = np.ones(length) if self.score is None else table[:, self.score]
        written = table[:, self.box]
        boxes = as_corners(written, self.corners)
        return Found(rows, written, boxes, scores, table[:, self.labels], others)

    def fits(self, arrays: Sample) -> bool:
        """Whether these have the rows that `read` expects."""
        counts = arrays[len(self.outputs) :]
        return all(count.size for count in counts) and all(map(_fits, self.outputs, arrays))

    def is_length(self, output: Output) -> bool:
        """Whether this output counts the boxes, so that any rows past it are only filling."""
        if output in self.outputs or not output.is_regular or output.sizes:
            return False
        for count, *arrays in zip(output.values, *(o.values for o in self.outputs), strict=True):
            scores, number = self.read(arrays).scores, float(count.flat[0])
            if number not in range(len(scores) + 1) or (scores[int(number) :] > 0).any():
                return False
        return True


def list_from(first: Output, outputs: Sequence[Output]) -> BoxList | None:
    """Recognises a list whose boxes stand in the first output."""
    if not (first.is_float and _has_rows(first)):
        return None
    rows = _rows(first, first.values[0])
    if rows.ndim != 2 or not 4 <= rows.shape[1] <= _WIDEST_ROW:
        return None
    lengths = _lengths(first)
    if max(lengths) > _MOST_ROWS and not first.stated:
        return None
    along = [o for o in outputs if o is not first and _has_rows(o) and _lengths(o) == lengths]
    narrow = [first, *(o for o in along if _is_narrow(_rows(o, o.values[0])))]
    samples = zip(*(output.values for output in narrow), strict=True)
    tables = [_table(list(map(_rows, narrow, arrays))) for arrays in samples]
    members = [*narrow, *(output for output in along if output not in narrow)]
    found = _columns(members, np.vstack(tables), rows.shape[1])
    return found if found and (first.stated or _is_list(found, tables)) else None


def _columns(outputs: Sequence[Output], table: Array, width: int) -> BoxList | None:
    """Reads the columns from their values: labels are whole, and scores lie between 0 and 1."""
    if not len(table):
        return None
    whole = (table == np.rint(table)).all(axis=0)
    unit = (table.min(axis=0) >= 0) & (table.max(axis=0) <= 1)
    for corners in (True, False):
        for start in range(min(_MOST_LEADING, width - 4) + 1):
            box = list(range(start, start + 4))
            sizes = table[:, box[2:]] - corners * table[:, box[:2]]
            if sizes.min() >= 0 and sizes.max() > 0 and len(set(whole[box])) == 1:
                rest = [column for column in range(table.shape[1]) if column not in box]
                score = next((c for c in rest if unit[c] and not whole[c]), None)
                return BoxList(outputs, box, corners, score, [c for c in rest if whole[c]][:2])
    return None


def _is_list(found: BoxList, tables: Sequence[Array]) -> bool:
    """Tells a list from a head with a row for every place: it is sorted, or its length varies."""
    first, lengths = found.outputs[0], {len(table) for table in tables}
    if found.score is not None:
        steps = np.concatenate([np.diff(table[:, found.score]) for table in tables])
        # So many falls in a row would come by chance once in a thousand times.
        if not np.any(steps > 0) and np.count_nonzero(steps) >= 10:
            return True
    if not first.sees_pictures:
        return False
    if found.score is not None and found.labels:
        return len(lengths) > 1 or any(isinstance(dim, str) for dim in first.spec.shape)
    # A head's length varies with the picture's size, and a batch's with the gate's probes.
    fixed_inputs = all(isinstance(dim, int) for spec in first.inputs for dim in spec.shape[1:])
    return fixed_inputs and (len(lengths) > 2 or 0 in lengths)


@lru_cache(16)
def _leading_axes(output: Output) -> int:
    """Counts the axes before the list's own: a batch, and others that always have the size 1."""
    declared = output.spec.shape if len(output.spec.shape) == len(output.shape) else output.shape
    for axis, dim in enumerate(declared[:-1]):
        is_batch = axis == 0 and dim in output.batches
        # With two axes left, one of them is the list's even if every sample has one box.
        always_1 = axis < len(declared) - 2 or isinstance(dim, int) or output.shape[-1] > 7
        always_1 &= all(array.shape[axis : axis + 1] == (1,) for array in output.values)
        if not (is_batch or always_1):
            return axis
    return len(declared) - 1


def _rows(output: Output, array: Array) -> Array:
    """Drops the leading axes. The rows of a batch are copies of one sample."""
    return np.asarray(array[(0,) * _leading_axes(output)])


def _fits(output: Output, array: Array) -> bool:
    leading = _leading_axes(output)
    if array.ndim != len(output.shape) or not all(array.shape[:leading]):
        return False
    first, rows = output.shape[leading + 1 :], array.shape[leading + 1 :]
    return rows == first or min(math.prod(rows), math.prod(first)) > _WIDEST_ROW


def _has_rows(output: Output) -> bool:
    return bool(output.shape) and all(_fits(output, array) for array in output.values)


def _lengths(output: Output) -> list[int]:
    return [len(_rows(output, array)) for array in output.values]


def _is_narrow(rows: Array) -> bool:
    return math.prod(rows.shape[1:]) <= _WIDEST_ROW


def _flat(rows: Array) -> Array:
    return rows.reshape(len(rows), math.prod(rows.shape[1:]))


def _table(parts: Sequence[Array]) -> Array:
    return np.hstack(list(map(_flat, parts)), dtype=float)
