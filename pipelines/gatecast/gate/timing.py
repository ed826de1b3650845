"""Times two models in alternating rounds, until the ratio is clear."""

import math
import statistics
import time
from collections.abc import Callable

from gatecast.gate import latency
from gatecast.gate.budget import Budget
from gatecast.gate.report import Timing

Timer = Callable[[int], list[float]]
"""Runs a model so many times, and gives the seconds of each call."""

BLOCK_SECONDS = 0.012
"""Each model runs this long in a row, so that it is timed with its own data in the caches."""
MAX_CALLS = 200
MIN_SECONDS = 0.3
MAX_SECONDS = 8.0
MIN_ROUNDS_ALLOWED = 20


def time_pair(baseline: Timer, candidate: Timer, budget: Budget, dims: dict[str, int]) -> Timing:
    timers = (baseline, candidate)
    calls = [_calls_per_block(timer) for timer in timers]
    rounds: list[latency.Round] = []
    start = time.monotonic()
    while True:
        order = (1, 0) if len(rounds) % 2 else (0, 1)
        seconds = {side: min(timers[side](calls[side])) for side in order}
        rounds.append((seconds[0], seconds[1]))
        elapsed = time.monotonic() - start
        typical = statistics.median(first for first, _ in rounds)
        limit = budget.ratio_limit(typical)
        patience = MAX_SECONDS if budget.latency == "enforce" else MIN_SECONDS
        out_of_time = elapsed > patience and len(rounds) >= MIN_ROUNDS_ALLOWED
        if elapsed >= MIN_SECONDS and (decision := latency.decide(rounds, limit, out_of_time)):
            ratio, low, high = latency.estimate(rounds)
            return Timing(
                dims=dims,
                baseline_ms=1000 * typical,
                candidate_ms=1000 * statistics.median(second for _, second in rounds),
                ratio=ratio,
                interval=(low, high),
                max_ratio=limit,
                rounds=len(rounds),
                decision=decision,
            )


def _calls_per_block(timer: Timer) -> int:
    warm = min(timer(2))
    return min(MAX_CALLS, math.ceil(BLOCK_SECONDS / warm) + (warm < 2 * BLOCK_SECONDS))
