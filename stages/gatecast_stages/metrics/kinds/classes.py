"""Scores of classes: one set for the sample, or one for each of its tokens, frames or pixels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

import numpy as np

from gatecast_stages.errors import InputError
from gatecast_stages.metrics.kinds.measure import (
    Figure,
    Measure,
    Output,
    softmax,
    spread,
)
from gatecast_stages.options.outputs import OutputBudgets
from gatecast_stages.runner import Array

CONFIDENT_MARGIN = 0.2
MIN_CONFIDENT = 5
MIN_CONFIDENT_SHARE = 0.2
_ANSWERS, _CHANGED = "of the answers changed", 0.03
_Z95 = 1.96
_TOP = 5
_MOST_VALUES = 1 << 18
"""Of one sample. Past this, only some of its positions are looked at."""
_WIDEST_LOGITS = 100
"""Values that lie further apart within one row are coordinates or amounts."""
_NEVER_LOGITS = ("normalisation", "pool", "relu", "sigmoid", "tanh")


class Classes(Measure):
    """Where one class fills most positions, as a blank or a background does, it earns no credit."""

    has_answers = misses_scale = True

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._axis = _axis_of(output)
        if not output.is_float or output.shape[self._axis] < 2:
            raise InputError("class scores need two or more floats along their axis")
        rows = _first_rows(output, self._axis)
        self._normalised = _sums_to_one(rows)
        self.positions = len(output.sizes) > 1
        counts = np.bincount(rows.argmax(axis=1))
        common = self.positions and counts.max() > len(rows) / 2
        self._background = counts.argmax() if common else -1
        self.says_little = not _is_often_confident(rows if self._normalised else softmax(rows))
        self.misses_faint_channels = not (self._normalised or output.stated) and rows.shape[1] < 500
        sequence = len(output.sizes) == 2 and all(
            "float" in spec.dtype for spec in output.inputs[:1]
        )
        self._spells = (
            sequence and rows.shape[1] > 10 and self._background in (0, rows.shape[1] - 1)
        )
        # On a hundred samples, a model that has lost several points can agree by luck. The
        # divergence is far steadier, and among few classes less of it changes an answer.
        divergence = 0.05 if self.positions else 0.09 if rows.shape[1] >= 500 else 0.035
        self.figures = {
            _ANSWERS: Figure(_CHANGED, power=0),
            "of divergence": Figure(divergence, power=2, unit="nats"),
        }
        if self._spells:
            # Frames with a blank are read as CTC does, where a letter may come a frame later.
            self.figures = {
                "of the text changed": Figure(0.04, power=0),
                "of divergence": Figure(0.4, power=2, unit="nats"),
            }

    @classmethod
    def suits(cls, output: Output) -> bool:
        if not output.is_float or not output.sizes:
            return False
        rows, single = _first_rows(output, _axis_of(output)), len(output.sizes) == 1
        if rows.shape[1] > 1 and _sums_to_one(rows):
            return True
        if single and output.classifies is not None:
            return output.classifies
        if output.within(0, 1) or output.ending in _NEVER_LOGITS or output.mirrors_an_input:
            return False
        best = rows.argmax(axis=1)  # If it never changes, this may be a constant with a signal.
        logits = np.ptp(best) > 0 and np.quantile(np.ptp(rows, axis=1), 0.95) < _WIDEST_LOGITS
        if len(output.sizes) > 2:  # A pixel's class is mostly its neighbour's, unlike a feature.
            classes = output.values[0].argmax(axis=_axis_of(output)).ravel()
            logits &= np.mean(classes[1:] == classes[:-1]) > 0.75
        return bool(logits and _is_often_confident(softmax(rows)))

    def count(self, expected: Sequence[Array], found: Sequence[Array]) -> Array:
        one, other = (self._probabilities(side[0]) for side in (expected, found))
        (best, margins), theirs = _margins(one), other.argmax(axis=1)
        counted = (best != self._background) | (theirs != self._background)
        confident = counted & (margins > CONFIDENT_MARGIN)
        changed = confident & (best != theirs)
        sums = [changed.sum(), confident.sum(), self._divergence(one, other), counted.sum()]
        if self._spells:
            mine, its = (self._text(side[0]) for side in (expected, found))
            length = (len(mine) + len(its)) / 2
            sums[:2] = length * (1 - SequenceMatcher(None, mine, its, False).ratio()), length
        # The rows of a batch are copies of one sample.
        return np.asarray(np.divide(sums, 1 if self.positions else len(one)))

    def budgeted(self, budgets: OutputBudgets) -> Mapping[str, Figure]:
        if budgets.min_agreement is None:
            return self.figures
        allowed = 1 - budgets.min_agreement
        # Even full agreement is no reason to ask for equal probabilities.
        scale = max(allowed, 0.01) / _CHANGED if budgets.min_agreement else 1e6
        scaled = {name: replace(f, limit=f.limit * scale) for name, f in self.figures.items()}
        return scaled | {next(iter(scaled)): Figure(allowed, power=0)}

    def facts(self, rows: Array) -> dict[str, object]:
        changed, confident = (round(total) for total in rows.sum(axis=0)[:2])
        if not confident:
            return {}
        return {
            "confident": confident,
            "agreement": 1 - changed / confident,
            "agreement_interval": _wilson(confident - changed, confident),
            "divergence": self.measured(rows)[1],
        }

    def _divergence(self, one: Array, other: Array) -> float:
        """Sums the Kullback-Leibler divergences of the rows."""
        floor = 1e-3 / one.shape[1]
        if self._normalised:
            # Eight bits round all the small probabilities to one level, which changes no answer.
            top = np.argpartition(one + other, -min(_TOP, one.shape[1]), axis=1)[:, -_TOP:]
            sides = (
                side - side.min(axis=1, keepdims=True) * (side.shape[1] > _TOP)
                for side in (one, other)
            )
            one, other = (np.take_along_axis(side, top, axis=1) + 0.01 for side in sides)
            one, other = (side / side.sum(axis=1, keepdims=True) for side in (one, other))
        return max(0, float(np.vdot(one + floor, np.log((one + floor) / (other + floor)))))

    def _text(self, scores: Array) -> list[int]:
        best = scores.argmax(axis=self._axis).ravel()
        return [int(c) for c in best[np.diff(best, prepend=-1) != 0] if c != self._background]

    def _probabilities(self, scores: Array) -> Array:
        rows = _rows(scores, self._axis, _MOST_VALUES)
        return rows.clip(0) if self._normalised else softmax(rows)


def _axis_of(output: Output) -> int:
    """Finds the classes: where the values sum to 1, or else by the usual layouts."""
    shape = output.shape
    if output.stated and output.stated.axis is not None:
        if not -len(shape) <= output.stated.axis < len(shape):
            raise InputError(f"it has no axis {output.stated.axis}")
        return output.stated.axis
    axes = [axis for axis in range(output.has_batch, len(shape)) if shape[axis] > 1] or [-1]
    for axis in (axes[-1], axes[0]):
        if _sums_to_one(_rows(output.values[0], axis, 1 << 12)):
            return axis
    fixed = [
        axis
        for axis in axes
        if len(output.spec.shape) != len(shape) or isinstance(output.spec.shape[axis], int)
    ] or axes
    if len(axes) < 3 or len(fixed) == 1:
        return fixed[-1]
    # Of pixels, the two sides are more like each other than either is like the classes.
    first, middle, last = (np.log(shape[axis]) for axis in (axes[0], axes[1], axes[-1]))
    return axes[0] if abs(first - middle) > abs(last - middle) else axes[-1]


def _rows(scores: Array, axis: int, most_values: int) -> Array:
    moved = np.moveaxis(
        np.atleast_2d(scores) if scores.ndim < 2 else scores, axis if scores.ndim > 1 else -1, -1
    )
    count, most = (
        moved.size // max(moved.shape[-1], 1),
        max(32, most_values // max(moved.shape[-1], 1)),
    )
    if count > most:
        moved = moved[np.unravel_index(spread(count, most), moved.shape[:-1])]
    return moved.reshape(-1, moved.shape[-1]).astype(np.float32, copy=False)


def _first_rows(output: Output, axis: int) -> Array:
    rows = [_rows(array, axis, 1 << 12) for array in output.values[:100]]
    return np.concatenate([part for part in rows if part.shape[1] == rows[0].shape[1]])


def _sums_to_one(rows: Array) -> bool:
    return bool(rows.size and rows.min() >= 0 and np.abs(rows.sum(axis=1) - 1).max() < 0.05)


def _margins(probabilities: Array) -> tuple[Array, Array]:
    """Gives each row's top class, and its lead over the second."""
    places = np.arange(len(probabilities)), probabilities.argmax(axis=1)
    others = probabilities.copy()
    others[places] = 0
    return places[1], probabilities[places] - others.max(axis=1)


def _is_often_confident(probabilities: Array) -> bool:
    confident = np.count_nonzero(_margins(probabilities)[1] > CONFIDENT_MARGIN)
    return bool(confident >= max(MIN_CONFIDENT, MIN_CONFIDENT_SHARE * len(probabilities)))


def _wilson(hits: int, count: int) -> tuple[float, float]:
    centre = hits + _Z95**2 / 2
    half = _Z95 * math.sqrt(hits * (count - hits) / count + _Z95**2 / 4)
    return max(0, (centre - half) / (count + _Z95**2)), min(1, (centre + half) / (count + _Z95**2))
