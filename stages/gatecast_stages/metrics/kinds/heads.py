"""Finds the scores and the boxes in a detector's raw head."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gatecast_stages.metrics.kinds.arithmetic import (
    is_smooth,
    sigmoid,
    softmax,
    sums_to_one,
    thinned,
)
from gatecast_stages.metrics.kinds.output import Output
from gatecast_stages.runner import Array

_LEAST_PLACES = 16
_WIDEST_BOX = 132
"""Four sides as distributions over up to 33 bins."""
_MOST_ANCHORS = 9
_GLANCED_SAMPLES, _GLANCED_PLACES = 16, 512
_EMPTY, _EMPTY_LOGIT = 0.1, -2
"""At most places nothing is found, so every class's median score lies below this."""

Reading = Callable[[Array], Array]
"""From a table of scores to one of probabilities."""
Arrays = dict[Output, Array]


@dataclass(frozen=True)
class View:
    """One way to read an output as a table with a row for each place."""

    output: Output
    axis: int
    """The axis along which a place's values lie."""
    width: int

    @property
    def places(self) -> int:
        return math.prod(self.output.sizes) // self.width

    def table(self, array: Array) -> Array:
        return np.moveaxis(array, self.axis, -1).reshape(-1, self.width)

    def fits(self, array: Array) -> bool:
        return self.width == 1 or array.shape[self.axis] == self.output.shape[self.axis]

    @cached_property
    def glance(self) -> Array:
        """Some rows of some samples."""
        samples = self.output.alike[:_GLANCED_SAMPLES]
        return np.vstack([thinned(self.table(array), _GLANCED_PLACES) for array in samples])


@dataclass(frozen=True)
class Part:
    """Some columns of a view."""

    view: View
    start: int = 0
    stop: int | None = None
    reading: Reading = np.asarray

    def of(self, tables: Arrays, places: Array | slice = slice(None)) -> Array:
        return self.reading(tables[self.view.output][places, self.start : self.stop])


@dataclass(frozen=True)
class Level:
    """The outputs that share one grid of places."""

    views: Sequence[View]
    scores: Sequence[Part]
    box: Sequence[Part]
    others: Sequence[Part] = ()
    """Such as an object's points, or the weights of its mask."""
    objectness: Part | None = None
    """One score for "an object", by which those of the classes are multiplied."""
    corners: bool | None = None
    """Whether boxes are corners, or a centre and a size. None where they are encoded."""

    def tables(self, arrays: Arrays) -> Arrays:
        return {view.output: view.table(arrays[view.output]) for view in self.views}

    def fits(self, arrays: Arrays) -> bool:
        counts = {arrays[view.output].size // view.width for view in self.views}
        return len(counts) == 1 and all(view.fits(arrays[view.output]) for view in self.views)

    def likely(self, tables: Arrays, least: float) -> Array:
        """Marks the places where a class may have so high a score."""
        parts = [self.objectness] if self.objectness else self.scores
        return np.asarray(np.any([part.of(tables).max(axis=1) >= least for part in parts], axis=0))

    def chances(self, tables: Arrays, places: Array) -> Array:
        scores = np.hstack([part.of(tables, places) for part in self.scores])
        return scores * self.objectness.of(tables, places) if self.objectness else scores

    def boxes(self, tables: Arrays, places: Array | slice = slice(None)) -> Array:
        return np.hstack([part.of(tables, places) for part in self.box])


def levels_of(outputs: Sequence[Output]) -> Iterator[Level]:
    """Tries the outputs that have equally many places together, and then each on its own."""
    views = [view for output in outputs for view in _views(output)]
    grids: dict[int, dict[Output, View]] = defaultdict(dict)
    for view in views:
        grids[view.places].setdefault(view.output, view)
    shared = [list(grids[places].values()) for places in sorted(grids, reverse=True)]
    taken: set[Output] = set()
    for group in [*(grid for grid in shared if grid[1:]), *([view] for view in views)]:
        free = [view for view in group if view.output not in taken]
        level = _split_level(free) if free[1:] else _joined_level(free[0]) if free else None
        if level and (level := _with_form(level)):
            taken |= {view.output for view in level.views}
            yield level


def _views(output: Output) -> list[View]:
    """Lists the ways to read it, the likeliest first."""
    may_be_head = output.is_float and (output.sees_pictures or output.stated)
    if not (may_be_head and output.is_regular and output.sizes):
        return []
    first, last = (View(output, axis, output.shape[axis]) for axis in (int(output.has_batch), -1))
    if len(output.sizes) == 1:
        views = [View(output, -1, 1)]
    elif len(output.shape) - output.has_batch == 3:  # A grid has its input's layout.
        channels_last = any(spec.shape[-1:] in ((1,), (3,)) for spec in output.inputs)
        views = [last, first] if channels_last else [first, last]
    else:  # There are mostly more places than values.
        views = sorted((last, first), key=lambda view: view.width)
        views = [view for view in views if view.width > 1]
    return [v for v in views if v.places >= _LEAST_PLACES and all(map(v.fits, output.values))]


def _split_level(views: Sequence[View]) -> Level | None:
    """Recognises scores beside boxes, each in outputs of their own."""
    readings = [_reading(view.glance) for view in views]
    scores = [Part(v, reading=r) for v, r in zip(views, readings, strict=True) if r]
    rest = [Part(v) for v, reading in zip(views, readings, strict=True) if not reading]
    whole = [part for part in rest if part.view.width == 4]
    halves = [part for part in rest if part.view.width == 2]  # A size, and a centre's offset.
    wider = [part for part in rest if 4 < part.view.width <= _WIDEST_BOX]
    box = whole[:1] or (halves if len(halves) == 2 else wider[:1])
    if not scores or not box:
        return None
    scores.sort(key=lambda part: part.view.width)
    objectness = scores.pop(0) if scores[0].view.width == 1 < scores[-1].view.width else None
    return Level(views, scores, box, [part for part in rest if part not in box], objectness)


def _joined_level(view: View) -> Level | None:
    """Recognises scores and a box in one row."""
    if view.width < 5 or view.output.ending == "softmax":
        return None
    if not _reading(view.glance[:, :2]):
        return _box_first(_by_anchor(view))
    unit = _are_unit(view.glance)
    end = int(np.argmin(unit))  # The scores come first, and the rest of the row is the box.
    has_box = 4 <= view.width - end <= _WIDEST_BOX and not unit[end:].any()
    if end and has_box and _reading(view.glance[:, :end]):
        return Level([view], [Part(view, 0, end)], [Part(view, end)])
    return None


def _box_first(view: View) -> Level | None:
    """Reads four values of a box, then the scores, then perhaps more about the object."""
    table = view.glance
    if not (reading := _reading(table[:, 4:5])):
        return None
    alike = np.median(table, axis=0) < -1 if reading is sigmoid else _are_unit(table)
    alike &= ~follows(table, table[:, :2]).any(axis=1)
    end = 5 + int(np.argmin([*alike[5:], False]))
    scores = reading(table[:, 4:end])
    # Where the first score is highest, an objectness has a class beside it.
    top = scores[np.argsort(scores[:, 0])[-10:]]
    beside = top[:, 1:].max(axis=1, initial=0).mean()
    has_objectness = beside > 0.5 * max(top[:, 0].mean(), 0.5)
    return Level(
        views=[view],
        scores=[Part(view, 5 if has_objectness else 4, end, reading)],
        box=[Part(view, 0, 4)],
        others=[Part(view, end)] if end < view.width else [],
        objectness=Part(view, 4, 5, reading) if has_objectness else None,
    )


def _by_anchor(view: View) -> View:
    """Cuts a row that holds several anchors, each with its box and its scores, into one each."""
    for anchors in range(_MOST_ANCHORS, 1, -1):
        width, left = divmod(view.width, anchors)
        if left or width < 5:
            continue
        rows = view.glance.reshape(-1, anchors, width)
        if _reading(rows[:, :, 4]) and not any(_reading(rows[:, a, :2]) for a in range(anchors)):
            return replace(view, width=width)
    return view


def _reading(table: Array) -> Reading | None:
    """Gives the way from these values to probabilities, if nearly all places are empty by it."""
    counts = np.bincount(table.argmax(axis=1))
    nothing = int(counts.argmax())  # A class for "nothing" comes first or last.
    leads = table.shape[1] > 1 and counts.max() > 0.6 * len(table)
    if leads and nothing in (0, table.shape[1] - 1):
        if sums_to_one(table):
            return lambda scores: np.delete(scores, nothing, axis=1)
        # Of a box's four sides too, one may be the largest nearly everywhere.
        logits = table.shape[1] != 4 and table.min() < 0 and np.median(table[:, nothing]) > -1
        if logits and np.median(softmax(table)[:, nothing]) > 0.7:
            return lambda scores: np.delete(softmax(scores), nothing, axis=1)
    unit = _are_unit(table).all()
    if np.mean(table < (_EMPTY if unit else _EMPTY_LOGIT), axis=0).min() <= 0.5:
        return None
    return np.asarray if unit else sigmoid


def _are_unit(table: Array) -> Array:
    return np.asarray((table.min(axis=0) >= 0) & (table.max(axis=0) <= 1.001))


def follows(table: Array, centres: Array) -> Array:
    """Says for each column whether it moves with x, and with y, as an object's point does."""
    one, other = (side - side.mean(axis=0) for side in (table.astype(float), centres))
    norms = np.outer(np.linalg.norm(one, axis=0), np.linalg.norm(other, axis=0))
    return np.asarray(one.T @ other > 0.9 * norms)


def _with_form(level: Level) -> Level | None:
    """Works out how boxes are written. Gives None if some sample's outputs share no grid."""
    outputs = [view.output for view in level.views]
    rows = zip(*(output.values for output in outputs), strict=True)
    samples = [dict(zip(outputs, arrays, strict=True)) for arrays in rows]
    if not all(map(level.fits, samples)):
        return None
    boxes = level.boxes(level.tables(samples[0]))
    # Few decoded boxes start outside the picture, and an offset is as often negative as not.
    if boxes.shape[1] != 4 or np.mean(boxes[:, :2] < 0) > 0.15:
        return level
    if np.mean(boxes[:, 2:] > boxes[:, :2]) > 0.99:
        return replace(level, corners=True)
    # A decoded box lies where its place does, so its centre creeps down the picture.
    creeps = any(is_smooth(boxes[:, column], 0, roughness=0.3) for column in (0, 1))
    decoded = boxes[:, 2:].min() >= 0 and (creeps or _are_unit(boxes).all())
    return replace(level, corners=False) if decoded else level
