"""Times two models against each other, for a stage that keeps the faster one.

They take turns, so that a busy spell slows both. The gate has its own, slower test.
"""

import math
import statistics
from collections.abc import Sequence

from gatecast_stages.runner import Array, Runner, repeats

Racer = tuple[Runner, Sequence[Array]]
"""A model, and the inputs that it is timed on."""

MOST_ROUNDS = 9
_AGREEMENT = 1.03
"""Timing stops once the middle three rounds are this close."""
_ROUND_SECONDS = 0.003


def time_ratio(ours: Racer, theirs: Racer, least_rounds: int = 3) -> float:
    """Gives our time as a multiple of theirs, in the median round."""
    calls, ratios = 2, list[float]()
    while len(ratios) < MOST_ROUNDS:
        own, other = _round((ours, theirs), calls)
        calls, ratios = 1 + math.ceil(_ROUND_SECONDS / other), sorted([*ratios, own / other])
        middle = ratios[len(ratios) // 2 - 1 :][:3]
        if len(ratios) >= least_rounds and middle[-1] <= _AGREEMENT * middle[0]:
            break
    return statistics.median(ratios)


def best_seconds(*racers: Racer) -> list[float]:
    """Gives the best call of each in seconds, over more rounds than `time_ratio` takes."""
    rounds = [_round(racers, 2) for _ in repeats(at_most=30, seconds=0.4)]
    return [min(times) for times in zip(*rounds, strict=True)]


def _round(racers: Sequence[Racer], calls: int) -> list[float]:
    return [min(runner.time(inputs, calls)) for runner, inputs in racers]
