"""One number for each sample, by which samples are ranked, or which crosses a threshold."""

from collections.abc import Sequence

import numpy as np

from gatecast_stages.inference.text_padding import has_mask
from gatecast_stages.metrics.kinds.measure import Figure, Measure, Output, share, sigmoid, thinned
from gatecast_stages.runner import Array

_CLEAR = 0.1
"""A probability this far from the threshold has decided."""
_CERTAIN_LOGIT = 4
_MOST_RANKED = 500


class Score(Measure):
    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._is_probability = output.within(0, 1) and output.ending != "dense"
        # Such as a flag that says "there is a face", on samples that all have one.
        flag = output.sees_pictures and np.median(np.abs(output.pooled)) > _CERTAIN_LOGIT
        flag &= not output.alone
        self._decides = (
            self._is_probability or flag or (output.stated and output.stated.threshold is not None)
        )
        self._threshold = output.threshold(0.5 if self._is_probability else 0)
        # A text's score only ranks it. Any other may be an amount, such as an age.
        error = 0.4 if has_mask(output.inputs) else 0.2
        self.figures = (
            {"of the decisions changed": Figure(0.03, power=0), "of scatter": Figure(0.05)}
            if self._decides
            else {"of the pairs swapped": Figure(0.03), "of error": Figure(error)}
        )

    @classmethod
    def suits(cls, output: Output) -> bool:
        return output.is_float and not output.sizes

    def count(self, expected: Sequence[Array], found: Sequence[Array]) -> Array:
        return np.column_stack([expected[0].ravel(), found[0].ravel()]).astype(float)

    def measured(self, rows: Array) -> Sequence[float]:
        if self._decides:
            centred = rows - self._threshold
            one, other = (centred if self._is_probability else sigmoid(centred) - 0.5).T
            clear = np.abs(one) > _CLEAR
            changed = share((one * other <= 0)[clear].sum(), clear.sum())
            # A shift of all scores shows in the decisions. Scatter foretells the rare changes.
            line = np.column_stack([one, np.ones(len(one))])
            fitted = line @ np.linalg.lstsq(line, other, rcond=None)[0]
            return changed, float(np.abs(other - fitted).mean())
        one, other = thinned(rows, _MOST_RANKED).T
        order, theirs = (np.sign(side[:, None] - side) for side in (one, other))
        swapped = share(np.abs(order - theirs)[order != 0].sum() / 2, int(np.count_nonzero(order)))
        spread = one.std() or np.abs(one).mean()
        return swapped, share(np.sqrt(np.mean((one - other) ** 2)), spread)
