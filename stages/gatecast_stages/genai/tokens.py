"""The kind of output that scores each next token."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from gatecast_stages.metrics.kinds.classes import CONFIDENT_MARGIN
from gatecast_stages.metrics.kinds.measure import Figure, Measure, Sample
from gatecast_stages.metrics.kinds.output import Output
from gatecast_stages.options.outputs import OutputBudgets
from gatecast_stages.runner import Array

STEPPED = 4
"""The last tokens of a sample go in one at a time, so that a faulty cache changes the scores."""
LONGEST = 128
"""A sample of text has at most so many tokens after its first. The gate's long context has more."""
_CHANGED = "of the confident tokens changed"


class Tokens(Measure):
    """Compares the two models at every token, after the same tokens.

    A model's own transcript is left to the word error rate: once two texts part, so does the rest.
    """

    has_answers = any_shape = True
    could_mislead = False
    # The mean divergence is about the rise in the logarithm of perplexity, on any text and for any
    # vocabulary, with far less noise. It was measured a tenth higher, hence 0.06 for 5%.
    figures: Mapping[str, Figure] = {
        "of divergence": Figure(0.06, power=2, unit="nats"),
        _CHANGED: Figure(0.03, power=0),
        # Few tokens show a faulty cache or a fault that comes with length, so a mean over all would
        # hide those. A mean over few is noisy, hence four times the budget.
        "of divergence on the last tokens, which read the cache": Figure(0.24, 0, "nats"),
        f"of divergence past {LONGEST} tokens": Figure(0.24, 0, "nats"),
    }

    @classmethod
    def find(cls, outputs: Sequence[Output]) -> Iterator[Self]:
        if outputs[0].stated and outputs[0].is_float and len(outputs[0].shape) == 3:
            yield cls(*outputs)

    def count(self, expected: Sample, found: Sample) -> Array:
        divergences, changed, confident = list[float](), 0.0, 0.0
        for one, other in zip(expected[0][0], found[0][0], strict=True):  # A row fits the cache.
            mine, theirs = log_softmax(one), log_softmax(other)
            chances, best = np.exp(mine), mine.argmax()
            divergences.append(max(0, float(chances @ (mine - theirs))))
            top, chances[best], same = chances[best], 0, best == theirs.argmax()
            sure = top - chances.max() > CONFIDENT_MARGIN
            changed, confident = changed + (sure and not same), confident + sure
        # Each sample counts alike, or the gate's long and repetitive context would outweigh them.
        count, late = len(divergences), divergences[LONGEST + 1 :]
        whole = [np.mean(divergences), 1, changed / count, confident / count]
        return np.array([*whole, np.mean(divergences[-STEPPED:]), 1, sum(late), len(late)])

    def budgeted(self, budgets: OutputBudgets) -> Mapping[str, Figure]:
        if budgets.min_agreement is None:
            return self.figures
        changed = replace(self.figures[_CHANGED], limit=1 - budgets.min_agreement)
        return {**self.figures, _CHANGED: changed}

    def facts(self, rows: Array) -> dict[str, object]:
        divergence, changed, *_ = self.measured(rows)
        return {"divergence": divergence, "agreement": 1 - changed}

    def for_floats(self) -> Measure:
        return self

    def can_pair(self, expected: Sample, found: Sample) -> bool:
        return expected[0].shape == found[0].shape

    def paired(self, expected: Sample, found: Sample) -> tuple[Sample, Sample]:
        return expected, [found[0], *expected[1:]]


def log_softmax(scores: Array) -> Array:
    shifted = scores - scores.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))
