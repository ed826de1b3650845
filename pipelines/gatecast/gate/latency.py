"""Decides from alternating rounds whether one model is too much slower than another.

Each round gives one ratio, and the estimate is their median. The interval is a confidence sequence
from the sign test: it needs no assumption about the noise, and holds at every look at once, so
stopping as soon as it clears the budget does not raise the error rate.

No number of rounds shows whether one process was lucky in its memory layout. So rounds come in
epochs, each with a fresh pair of processes, and most epochs have to agree with the verdict.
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
LUCK = 0.04
"""The margin by which one epoch has to clear the budget. It shrinks as epochs are added."""
BEYOND_LUCK = 1.4
"""A rejection needs a second epoch, unless the first is this far over the budget."""
GROSS = 4
ROUNDS_TO_VOTE = 5

Round = tuple[float, float]
"""The seconds of the baseline and of the candidate."""


def estimate(rounds: Sequence[Round]) -> tuple[float, float, float]:
    """The ratio, and the ends of its interval."""
    ratios = sorted(candidate / baseline for baseline, candidate in rounds)
    depth = _depth(len(ratios))
    if depth < 0:
        return statistics.median(ratios), 0.0, math.inf
    return statistics.median(ratios), ratios[depth], ratios[-1 - depth]


def decide(
    epochs: Sequence[Sequence[Round]], limit: float, out_of_time: bool, renewable: bool = True
) -> Decision | None:
    """Decides a timing, or gives None to ask for another round. `renewable` says whether fresh
    processes can be had."""
    ratio, low, high = estimate([round for epoch in epochs for round in epoch])
    votes = [estimate(epoch)[0] <= limit for epoch in epochs if len(epoch) >= ROUNDS_TO_VOTE]
    passes = ratio <= limit
    if out_of_time:
        clear = high <= limit or low > limit or high <= low * NARROW_AT_THE_END
        split = len(votes) == 2 and votes[0] != votes[1] and high > low * NARROW_AT_THE_END
        return "inconclusive" if split or not clear else "pass" if passes else "fail"
    if 2 * votes.count(passes) <= len(votes):
        return None
    alone = renewable and len(votes) == 1
    luck = 1 + LUCK / math.sqrt(len(votes)) if renewable else 1
    if high * luck <= limit:
        return "pass"
    if low > limit * (BEYOND_LUCK if alone else luck):
        return "fail"
    if not alone and high <= low * NARROW:
        return "pass" if passes else "fail"
    return None


def looks_slow(rounds: Sequence[Round], limit: float) -> bool:
    """Whether a first epoch has said all that it can, since a rejection would need a second."""
    least = min(candidate / baseline for baseline, candidate in rounds)
    unanimous = len(rounds) >= ROUNDS_TO_VOTE and limit < least <= limit * BEYOND_LUCK
    return unanimous or estimate(rounds)[1] > limit


def is_gross(rounds: Sequence[Round], limit: float) -> bool:
    """Whether a few rounds say enough, for a model too slow to be given many."""
    return len(rounds) >= 3 and all(second > GROSS * limit * first for first, second in rounds)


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
