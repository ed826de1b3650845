"""Scores of classes: one set for the sample, or one for each of its tokens, frames or pixels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial

import numpy as np

from gatecast_stages.errors import InputError
from gatecast_stages.messages.examples import Panel
from gatecast_stages.metrics.kinds.arithmetic import softmax, spread, sums_to_one
from gatecast_stages.metrics.kinds.drawing import areas, ranked, written
from gatecast_stages.metrics.kinds.measure import FOUND, Figure, Measure, Sample
from gatecast_stages.metrics.kinds.output import Output
from gatecast_stages.metrics.kinds.scene import Scene
from gatecast_stages.options.outputs import OutputBudgets
from gatecast_stages.runner import Array

CONFIDENT_MARGIN = 0.2
MIN_CONFIDENT = 5
MIN_CONFIDENT_SHARE = 0.2
_CHANGED = 0.03
_Z95 = 1.96
_TOP = 5
_MANY_CLASSES = 500
_LEAST_LETTERS = 10
_MOST_VALUES, _GLANCED_VALUES, _LEAST_POSITIONS = 1 << 18, 1 << 12, 32
"""Of one sample, to judge it and to recognise it. Past these, only some positions are read."""
_WIDEST_LOGITS = 100
"""Values that lie further apart within one row are coordinates or amounts."""
_NEVER_LOGITS = ("normalisation", "pool", "relu", "sigmoid", "tanh")


class Classes(Measure):
    """Where one class fills most positions, as a blank or a background does, it earns no credit."""

    has_answers = misses_scale = True

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self.axis = _axis_of(output)
        if not output.is_float or not output.shape or output.shape[self.axis] < 2:
            raise InputError("class scores need two or more floats along their axis")
        tables, classes = _glance(output, self.axis), output.shape[self.axis]
        self._normalised = all(map(sums_to_one, tables))
        self._positions, self._pixels = len(output.sizes) > 1, len(output.sizes) > 2
        counts = np.bincount(np.concatenate([table.argmax(axis=1) for table in tables]))
        has_background = self._positions and 2 * counts.max() > counts.sum()
        self._background = int(counts.argmax()) if has_background else -1
        frames = len(output.sizes) == 2 and all("float" in s.dtype for s in output.inputs[:1])
        has_blank = classes > _LEAST_LETTERS and self._background in (0, classes - 1)
        self._spells = frames and has_blank
        self.says_little = not _is_often_confident(list(map(self._probabilities, tables)))
        self.could_mislead = not (self._normalised or output.classifies)
        self.misses_faint_channels = (
            not (self._normalised or output.stated) and classes < _MANY_CLASSES
        )
        self.figures = self._figures(classes)

    def _figures(self, classes: int) -> dict[str, Figure]:
        """On a hundred samples, a model that has lost several points can agree by luck. The
        divergence is far steadier, and among few classes less of it changes an answer."""
        if self._spells:  # As CTC reads it, a letter may come a frame later and diverge freely.
            name, changed, divergence = "of the text changed", 0.04, 0.4
        elif self._pixels:
            name, changed, divergence = "of the area changed", 0.04, 0.05
        else:
            name, changed = "of the confident answers changed", _CHANGED
            divergence = 0.05 if self._positions else 0.09 if classes >= _MANY_CLASSES else 0.035
        return {
            name: Figure(changed, power=int(self._pixels)),
            "of divergence": Figure(divergence, power=2, unit="nats"),
        }

    @classmethod
    def suits(cls, output: Output) -> bool:
        if not output.is_float or not output.sizes:
            return False
        tables = _glance(output, _axis_of(output))
        if all(map(sums_to_one, tables)):
            return True
        if len(output.sizes) == 1 and output.classifies is not None:
            return output.classifies
        if output.ending in _NEVER_LOGITS or output.may_be_state or output.within(0, 1):
            return False
        return _are_logits(output, tables)

    def finds(self, expected: Sample) -> bool | None:
        if self._background not in (0, expected[0].shape[self.axis] - 1):
            return None
        chances = self._probabilities(_rows(expected[0], self.axis, expected[0].size))
        return bool(chances[:, self._background].min() <= 1 - FOUND)

    def count(self, expected: Sample, found: Sample) -> Array:
        one, other = (
            self._probabilities(_rows(side[0], self.axis, _MOST_VALUES))
            for side in (expected, found)
        )
        (best, margins), theirs = _margins(one), other.argmax(axis=1)
        counted = (best != self._background) | (theirs != self._background)
        # A mask's edge is never confident, and is where its area is lost.
        judged = counted if self._pixels else counted & (margins > CONFIDENT_MARGIN)
        changed = judged & (best != theirs)
        sums = [changed.sum(), judged.sum(), self._divergence(one, other), counted.sum()]
        if self._spells:
            mine, its = (self._text(side[0]) for side in (expected, found))
            length = (len(mine) + len(its)) / 2
            sums[:2] = length * (1 - SequenceMatcher(None, mine, its, False).ratio()), length
        # The rows of a batch are copies of one sample.
        return np.asarray(np.divide(sums, 1 if self._positions else len(one)))

    def budgeted(self, budgets: OutputBudgets) -> Mapping[str, Figure]:
        if budgets.min_agreement is None:
            return self.figures
        (name, changed), (other, divergence) = self.figures.items()
        allowed = 1 - budgets.min_agreement
        # Even full agreement is no reason to ask for equal probabilities, and none asks nothing.
        scale = max(allowed, 0.01) / _CHANGED if budgets.min_agreement else 1e6
        return {
            name: replace(changed, limit=allowed),
            other: replace(divergence, limit=divergence.limit * scale),
        }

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

    def show(self, expected: Sample, found: Sample, scene: Scene) -> Sequence[Panel]:
        sides, classes = (expected[0], found[0]), expected[0].shape[self.axis]
        name = partial(scene.class_name, count=classes)
        if not self._positions:
            tables = (self._probabilities(_rows(side, self.axis, classes)) for side in sides)
            return [ranked(table[0], name) for table in tables]
        one, other = (np.squeeze(side.argmax(axis=self.axis)) for side in sides)
        if self._pixels and one.ndim == 2:
            return areas(scene.picture, one, other, self._background)
        if self._spells:
            return [Panel(text=self._spelled(side, scene)) for side in sides]
        words = scene.vocabulary
        if words and classes >= len(words.pieces):
            return [Panel(text=words.text(side.ravel().tolist())) for side in (one, other)]
        named = np.vectorize(lambda index: name(int(index)).removeprefix("class "), otypes=[str])
        return [Panel(text=written(named(side))) for side in (one, other)]

    def _spelled(self, scores: Array, scene: Scene) -> str:
        """Reads CTC's best path. An alphabet may leave out the blank, and a space at its end."""
        symbols = scene.legend.alphabet or scene.legend.class_names
        unlisted, best = scores.shape[self.axis] - len(symbols), self._text(scores)
        if unlisted not in (0, 1, 2):
            return written(np.array(best))
        symbols = (*[""] * bool(unlisted and not self._background), *symbols, " ", " ")
        text = "".join(symbols[index] for index in best).replace("▁", " ")
        return text if " " in symbols[:-2] else text.replace("|", " ")

    def _divergence(self, one: Array, other: Array) -> float:
        """Sums the Kullback-Leibler divergences of the rows."""
        floor = 1e-3 / one.shape[1]  # It keeps a probability of zero from counting without end.
        if self._normalised:
            one, other = _leading(one, other)
        one, other = one + floor, other + floor
        return max(0, float(np.vdot(one, np.log(one / other))))

    def _text(self, scores: Array) -> list[int]:
        best = scores.argmax(axis=self.axis).ravel()
        return [int(c) for c in best[np.diff(best, prepend=-1) != 0] if c != self._background]

    def _probabilities(self, rows: Array) -> Array:
        return rows.clip(0) if self._normalised else softmax(rows)


def _leading(one: Array, other: Array) -> list[Array]:
    """Keeps the best classes alone, since eight bits round all small probabilities to one level."""
    sides = [one, other]
    if one.shape[1] > _TOP:
        top = np.argpartition(-(one + other), _TOP, axis=1)[:, :_TOP]
        sides = [np.take_along_axis(s, top, axis=1) - s.min(axis=1, keepdims=True) for s in sides]
    sides = [side + 0.01 for side in sides]  # A few of those levels.
    return [side / side.sum(axis=1, keepdims=True) for side in sides]


def _are_logits(output: Output, tables: Sequence[Array]) -> bool:
    """Tells logits from features and amounts, of which a softmax may seem confident too."""
    best = np.concatenate([table.argmax(axis=1) for table in tables])
    widths = np.concatenate([np.ptp(table, axis=1) for table in tables])
    # Where the best never changes, this may be a constant with a signal on it.
    if not np.ptp(best) or np.quantile(widths, 0.95) > _WIDEST_LOGITS:
        return False
    if len(output.sizes) > 2:  # A pixel's class is mostly its neighbour's, unlike a feature.
        classes = output.values[0].argmax(axis=_axis_of(output)).ravel()
        if np.mean(classes[1:] == classes[:-1]) <= 0.75:
            return False
    elif len(output.sizes) == 1 and output.sizes[0] >= 128 and output.ending != "dense":
        # Features reach as far down as up. The best of many classes stands out.
        low, middle, high = np.mean([np.quantile(t, (0, 0.5, 1)) for t in tables], axis=0)
        if high - middle < 1.25 * (middle - low):
            return False
    return _is_often_confident(list(map(softmax, tables)))


def _axis_of(output: Output) -> int:
    """Finds the classes: where the values sum to 1, or else by the usual layouts."""
    shape, declared = output.shape, output.spec.shape
    if output.stated and output.stated.axis is not None:
        if not -len(shape) <= output.stated.axis < len(shape):
            raise InputError(f"it has no axis {output.stated.axis}")
        return output.stated.axis
    axes = [axis for axis in range(output.has_batch, len(shape)) if shape[axis] > 1]
    if len(axes) < 2:
        return axes[0] if axes else -1
    for axis in (axes[-1], axes[0]):
        if sums_to_one(_rows(output.values[0], axis, _GLANCED_VALUES)):
            return axis
    if len(declared) == len(shape):  # The number of classes is never free.
        fixed = [axis for axis in axes if isinstance(declared[axis], int)]
        if len(fixed) == 1:
            return fixed[0]
    if len(axes) == 2:
        return axes[-1]
    # Of pixels, the two sides are more like each other than either is like the classes.
    first, middle, last = (np.log(shape[axis]) for axis in (axes[0], axes[1], axes[-1]))
    return axes[0] if abs(first - middle) > abs(last - middle) else axes[-1]


def _rows(scores: Array, axis: int, most_values: int) -> Array:
    """Gives a row of scores for each position, or for some of very many."""
    moved = np.atleast_2d(np.moveaxis(scores, axis, -1))
    classes = moved.shape[-1]
    count, most = moved.size // classes, max(_LEAST_POSITIONS, most_values // classes)
    if count > most:
        moved = moved[np.unravel_index(spread(count, most), moved.shape[:-1])]
    return moved.reshape(-1, classes).astype(np.float32, copy=False)


def _glance(output: Output, axis: int) -> list[Array]:
    """Gives some rows of each sample. Their widths may differ, as a text's length does."""
    return [_rows(array, axis, _GLANCED_VALUES) for array in output.values]


def _margins(probabilities: Array) -> tuple[Array, Array]:
    """Gives each row's top class, and its lead over the second."""
    places = np.arange(len(probabilities)), probabilities.argmax(axis=1)
    others = probabilities.copy()
    others[places] = 0
    return places[1], probabilities[places] - others.max(axis=1)


def _is_often_confident(tables: Sequence[Array]) -> bool:
    margins = np.concatenate([_margins(table)[1] for table in tables])
    confident = np.count_nonzero(margins > CONFIDENT_MARGIN)
    return bool(confident >= max(MIN_CONFIDENT, MIN_CONFIDENT_SHARE * len(margins)))


def _wilson(hits: int, count: int) -> tuple[float, float]:
    centre = hits + _Z95**2 / 2
    half = _Z95 * math.sqrt(hits * (count - hits) / count + _Z95**2 / 4)
    return max(0, (centre - half) / (count + _Z95**2)), min(1, (centre + half) / (count + _Z95**2))
