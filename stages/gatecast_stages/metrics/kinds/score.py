"""One number for each sample, by which samples are ranked, or which crosses a threshold."""

from collections.abc import Sequence

import numpy as np

from gatecast_stages.inference.text_padding import has_mask
from gatecast_stages.messages.examples import Panel
from gatecast_stages.messages.verification import Loss
from gatecast_stages.metrics.kinds.arithmetic import share, sigmoid, thinned
from gatecast_stages.metrics.kinds.drawing import curves
from gatecast_stages.metrics.kinds.measure import FOUND, Figure, Measure, Sample
from gatecast_stages.metrics.kinds.output import Output
from gatecast_stages.runner import Array

_CLEAR = 0.1
"""A probability this far from the threshold has decided."""
_FLAT = 0.02
"""Probabilities with a smaller standard deviation are all the same to a user."""
_CERTAIN_LOGIT = 4
_LEAST_FIGURE = 8
"""The values of four points."""
_MOST_RANKED = 500


class Score(Measure):
    """Counts changed decisions where the score is cut, and swapped pairs where it is not."""

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._is_probability = output.within(0, 1) and output.ending != "dense"
        self._threshold = output.threshold(0.5 if self._is_probability else 0)
        crosses = output.extremes[0] < self._threshold < output.extremes[1]
        stated = bool(output.stated and output.stated.threshold is not None)
        cut = _is_a_chance(output, crosses) if self._is_probability else _is_a_flag(output)
        self._decides = stated or cut
        flat = self._is_probability and output.pooled.std() < _FLAT
        self.could_mislead = self._decides and not (self._is_probability and (crosses or flat))
        # A text's score only ranks it. Any other may be an amount, such as an age.
        error = 0.4 if has_mask(output.inputs) else 0.2
        self.figures = (
            {
                "of the decisions changed": Figure(0.03, power=0),
                "of scatter": Figure(0.05),
                "of one answer's probability lost": Figure(0.5, power=0),
            }
            if self._decides
            else {"of the pairs swapped": Figure(0.03), "of error": Figure(error)}
        )

    @classmethod
    def suits(cls, output: Output) -> bool:
        return output.is_float and not output.sizes

    def finds(self, expected: Sample) -> bool | None:
        if not self._decides:
            return None
        usual = FOUND if self._is_probability else np.log(FOUND / (1 - FOUND))
        return bool(expected[0].max() >= self.outputs[0].threshold(usual))

    def count(self, expected: Sample, found: Sample) -> Array:
        return np.column_stack([expected[0].ravel(), found[0].ravel()]).astype(float)

    def measured(self, rows: Array) -> Sequence[float]:
        return self._decisions(rows) if self._decides else _ranking(rows)

    def change(self, rows: Array) -> Loss:
        """Takes the plain difference, since one sample has no order and no scatter."""
        limit = 0.2 * max(float(self.outputs[0].pooled.std()), _FLAT)
        return Loss(name="of difference", value=np.ptp(rows, axis=1).max(), limit=limit, unit="")

    def overview(self, rows: Array) -> Sequence[Panel]:
        return curves(*rows.T)

    def _decisions(self, rows: Array) -> tuple[float, float, float]:
        centred = rows - self._threshold
        one, other = (centred if self._is_probability else sigmoid(centred) - 0.5).T
        clear = np.abs(one) > _CLEAR
        changed = share((one * other <= 0)[clear].sum(), clear.sum())
        # A shift of all scores shows in the decisions. Scatter foretells the rare changes.
        line = np.column_stack([one, np.ones(len(one))])
        fitted = line @ np.linalg.lstsq(line, other, rcond=None)[0]
        # A model that never gives a rare answer, such as a wake word, changes few decisions.
        cut, faded = self._threshold if self._is_probability else 0.5, 0.0
        for sign, room in ((1, cut), (-1, 1 - cut)):
            mine, theirs = (sign * side[sign * one > _CLEAR] + room for side in (one, other))
            faded = max(faded, share((mine - theirs).sum(), mine.sum()))
        return changed, float(np.abs(other - fitted).mean()), faded


def _ranking(rows: Array) -> tuple[float, float]:
    """Gives the share of pairs that swap, of which a new tie is half, and the error."""
    one, other = rows.T
    order, theirs = (np.sign(side[:, None] - side) for side in thinned(rows, _MOST_RANKED).T)
    swapped = share(np.abs(order - theirs)[order != 0].sum() / 2, int(np.count_nonzero(order)))
    spread = one.std() if np.ptp(one) else abs(one[0])
    return swapped, share(np.sqrt(np.mean((one - other) ** 2)), spread)


def _is_a_chance(output: Output, crosses: bool) -> bool:
    """Tells a probability from an amount between 0 and 1, which keeps away from both ends."""
    decided = np.mean(np.abs(output.pooled - 0.5) > 0.3)
    return bool((output.is_squashed or crosses) and decided >= 0.25)


def _is_a_flag(output: Output) -> bool:
    """Whether it is a logit that says "there is a face" beside the face's points, or the like."""
    certain = np.median(np.abs(output.pooled)) > _CERTAIN_LOGIT
    return bool(output.sees_pictures and output.beside >= _LEAST_FIGURE and certain)
