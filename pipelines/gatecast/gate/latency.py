"""Decides from alternating rounds whether one model is too much slower than another.

Each round gives one ratio, and the estimate is their median. The interval is a confidence sequence
from the sign test: it needs no assumption about the noise, and holds at every look at once, so
stopping as soon as it clears the budget does not raise the error rate.
"""

import math
import statistics
from collections.abc import Sequence
from functools import cache

from gatecast.gate.report import Decision

ERROR_RATE = 0.01
NARROW = 1.03
"""An interval this tight is decided by its estimate."""
NARROW_AT_THE_END = 1.10

Round = tuple[float, float]
"""The seconds of the baseline and of the candidate."""


def estimate(rounds: Sequence[Round]) -> tuple[float, float, float]:
    """The ratio, and the ends of its interval."""
    ratios = sorted(candidate / baseline for baseline, candidate in rounds)
    depth = _depth(len(ratios))
    if depth < 0:
        return statistics.median(ratios), 0.0, math.inf
    return statistics.median(ratios), ratios[depth], ratios[-1 - depth]


def decide(rounds: Sequence[Round], limit: float, out_of_time: bool) -> Decision | None:
    """None asks for another round."""
    ratio, low, high = estimate(rounds)
    if high <= limit or low > limit or high <= low * (NARROW_AT_THE_END if out_of_time else NARROW):
        return "pass" if ratio <= limit else "fail"
    return "inconclusive" if out_of_time else None


@cache
def _depth(rounds: int) -> int:
    """The most rounds that can lie to one side of a value while ruling it out as the median."""

    def log_evidence(below: int) -> float:
        # A Jeffreys mixture of biased coins against a fair one. By Ville's inequality it reaches
        # 1 / ERROR_RATE at the true median, ever, with at most that probability.
        beta = (
            math.lgamma(below + 0.5) + math.lgamma(rounds - below + 0.5) - math.lgamma(rounds + 1)
        )
        return beta - math.log(math.pi) + rounds * math.log(2)

    return sum(log_evidence(k) >= -math.log(ERROR_RATE) for k in range(rounds // 2)) - 1
