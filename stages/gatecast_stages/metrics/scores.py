"""Metrics that score each model apart, sample by sample."""

import math
import numbers
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gatecast_stages.errors import InputError
from gatecast_stages.messages.verification import Score, VerifyOptions
from gatecast_stages.metrics.own_function import OwnFunction
from gatecast_stages.runner import Array

TOP_K = {"top1": 1, "top5": 5}
CHANCE_ERRORS = 3
CHANCE_SHARE = 0.2
"""On few samples anything could be luck. A fifth of the way from chance to perfect is not."""
CHANCE_MARGIN = 0.03
"""Similar classes are often neighbours, so wrong labels score a little over chance. From so low a
top-1, no model could fall by the points that it is allowed."""

Outputs = Mapping[str, Array]


class Scorer:
    """Labels and the built-in metrics are about the first output."""

    def __init__(self, verify: VerifyOptions | None) -> None:
        self._metric = (verify.metric or "top1") if verify else ""
        own = verify and verify.own_metric
        self._own = OwnFunction(own, "function(outputs, reference, label)") if own else None
        self._pairs: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self._classes = 0
        self._offsets: Counter[int] = Counter()
        self._labelled = False
        self.class_axis = -1

    def add(self, expected: Outputs, found: Outputs, label: Any) -> None:
        self._labelled |= label is not None
        if self._labelled and label is None:
            return  # The samples at other sizes, which follow the labelled ones.
        if self._own:
            pair = (self._call(expected, expected, label), self._call(found, expected, label))
            self._pairs[self._metric].append(pair)
            return
        one, other = (next(iter(outputs.values())) for outputs in (expected, found))
        if self._metric == "agreement":
            self._pairs["agreement"].append((1, _agreement(one, other, self.class_axis)))
        elif self._metric == "cosine":
            self._pairs["cosine"].append((1, cosine(one.ravel(), other.ravel())))
        elif label is not None:
            self._classes, ranks = first_row(one).size, (_rank(one, label), _rank(other, label))
            self._offsets[int(first_row(one).argmax()) - label] += 1
            for name, k in TOP_K.items():
                self._pairs[name].append((ranks[0] < k, ranks[1] < k))

    @property
    def metric(self) -> str | None:
        """The one that decides, if it was scored on labels that fit the baseline."""
        return self._metric if self._metric in self._pairs and self.chance() is None else None

    def outputs_among(self, names: Sequence[str]) -> set[str]:
        """Gives those that the metric has looked at."""
        return self._own.outputs_read if self._own else set(names[:1])

    def scores(self) -> dict[str, Score]:
        return {name: _score(np.array(pairs, float)) for name, pairs in self._pairs.items()}

    def chance(self) -> float | None:
        """The top-1 of guessing, if the baseline does little better, or the labels are shifted."""
        if not self._classes:
            return None
        hits, chance = [hit for hit, _ in self._pairs["top1"]], 1 / self._classes
        luck = CHANCE_ERRORS * math.sqrt(chance * (1 - chance) / len(hits)) + 1 / len(hits)
        margin = min(max(luck, CHANCE_MARGIN), CHANCE_SHARE * (1 - chance))
        return chance if np.mean(hits) <= chance + margin or self.label_shift() else None

    def label_shift(self) -> int:
        """What to add to every label, if the baseline then scores far better."""
        shift = max((-1, 1), key=lambda offset: self._offsets[offset])
        shifted, right = self._offsets[shift], self._offsets[0]
        clear = shifted > 2 * right + CHANCE_ERRORS * math.sqrt(shifted + right)
        return shift if clear and shifted > 3 * self._offsets[-shift] else 0

    def _call(self, outputs: Outputs, reference: Outputs, label: Any) -> float:
        assert self._own
        value = self._own(outputs, {name: a.copy() for name, a in reference.items()}, label)
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise InputError(
                f"the metric {self._metric} returned {value!r:.60}. Return one finite number"
            )
        return float(value)


def first_row(scores: Array) -> Array:
    """A sample fills a fixed batch with copies of itself, so the first row speaks for it."""
    return np.asarray(scores[0] if scores.ndim > 1 else scores, np.float64).ravel()


def cosine(one: Array, other: Array) -> float:
    """Of two vectors. Zero is like itself, and like nothing else."""
    one, other = np.asarray(one, np.float64), np.asarray(other, np.float64)
    signal, energy = float(one @ one), float(other @ other)
    if not signal or not energy or not math.isfinite(signal + energy):
        return float(np.array_equal(one, other, equal_nan=True))
    return float(one @ other) / math.sqrt(signal) / math.sqrt(energy)


def _agreement(one: Array, other: Array, axis: int) -> float:
    """Gives the share of positions with the same top class. A text's padding is all zeros."""
    one, other = np.atleast_1d(one, other)
    if one.shape != other.shape or not one.size:
        return float(one.shape == other.shape)
    same, real = np.ravel(one.argmax(axis) == other.argmax(axis)), np.ravel(one.any(axis))
    return float(np.mean(same[real] if real.any() else same))


def _rank(scores: Array, label: int) -> int:
    """How many classes come before the right one. Ties go to the lower index, as in `argmax`."""
    row = first_row(scores)
    if not 0 <= label < len(row):
        raise InputError(
            f"the evaluation data has the label {label}, but the model has only {len(row)} "
            "classes. Labels count from 0"
            + (". To rank by one score, set `verify.metric: spearman`" if len(row) == 1 else "")
        )
    return int(np.argsort(-row, kind="stable").tolist().index(label))


def _score(pairs: Array) -> Score:
    baseline, candidate = pairs.mean(axis=0)
    spread = (pairs[:, 0] - pairs[:, 1]).std(ddof=1) if len(pairs) > 1 else 0.0
    return Score(baseline=baseline, candidate=candidate, error=spread / math.sqrt(len(pairs)))
