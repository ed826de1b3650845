"""Times two models in alternating rounds, until the ratio is clear."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from gatecast.gate import latency
from gatecast.gate.budget import Budget
from gatecast.gate.report import Decision, Timing
from gatecast_stages.measuring.rounds import Turn, alternate

Timer = Callable[[int], list[float]]
"""Runs a model so many times, and gives the seconds of each call."""
Rounds = Callable[[Sequence[int]], Iterator[Turn]]
"""Yields alternating rounds, in which each model has so many calls."""

BLOCK_SECONDS = 0.006
"""Each model runs this long in a row, so that it is timed with its own data in the caches."""
COLD_CACHES_MATTER_BELOW = 0.025
MAX_CALLS = 100
NEAR = 3
TOO_SLOW_TO_REPEAT = 0.5
MIN_SECONDS = 0.2
GROSS_AFTER_SECONDS = 2.0
ROUNDS_ALLOWED = 250
SECONDS_ALLOWED = (8.0, 60.0)
"""Noise needs rounds, so a slower model gets more time, within these bounds."""
MIN_ROUNDS_ALLOWED = 24
EPOCH_SECONDS = 0.5
EPOCH_ROUNDS = 12


def time_pair(
    timers: Sequence[Timer],
    budget: Budget,
    renew: Callable[[], object] | None = None,
    clock: Callable[[], float] = time.monotonic,
    elsewhere: Rounds | None = None,
) -> Timing:
    """Times two models in alternating rounds, until their ratio can be judged. `timers` are the
    baseline's and the candidate's. `renew` gives both a fresh process. With `elsewhere`, another
    machine runs the rounds, and the timers only warm the models up."""
    calls = _calls_per_block([_warmed_up(timer) for timer in timers], budget)
    least, most = SECONDS_ALLOWED if budget.latency == "enforce" else (MIN_SECONDS, MIN_SECONDS)
    epochs: list[list[latency.Round]] = [[]]
    warm: tuple[list[float], list[float]] = ([], [])
    elapsed = epoch_began = renewal = 0.0
    take_turns = elsewhere or partial(alternate, timers, clock=clock)
    turns = take_turns(calls)
    while True:
        blocks, seconds = next(turns)
        for side, block in zip(warm, blocks, strict=True):
            side.extend(block[1:] or block)
        epochs[-1].append((min(blocks[0]), min(blocks[1])))
        elapsed += seconds
        rounds = [round for epoch in epochs for round in epoch]
        limit = budget.ratio_limit(statistics.median(first for first, _ in rounds))
        if elapsed > GROSS_AFTER_SECONDS and latency.is_gross(rounds, limit):
            return _timing(epochs, warm, limit, "fail")
        if elapsed < MIN_SECONDS:
            continue
        patience = least if len(rounds) >= ROUNDS_ALLOWED else most
        out_of_time = elapsed > patience and len(rounds) >= MIN_ROUNDS_ALLOWED
        if decision := latency.decide(epochs, limit, out_of_time, renewable=bool(renew)):
            return _timing(epochs, warm, limit, decision)
        wants_confirming = len(epochs) == 1 and latency.looks_slow(rounds, limit)
        lasted = elapsed - epoch_began > max(EPOCH_SECONDS, 2 * renewal)
        if renew and (wants_confirming or (lasted and len(epochs[-1]) >= EPOCH_ROUNDS)):
            start = clock()
            renew()
            renewal, epoch_began = clock() - start, elapsed
            epochs.append([])
            turns = take_turns(calls)


def _warmed_up(timer: Timer) -> float:
    """Warms a model up, and gives a call's rough seconds, which one slow call does not set."""
    if (seconds := timer(1)[0]) > TOO_SLOW_TO_REPEAT:
        return seconds
    return min(seconds, *timer(2 if seconds < COLD_CACHES_MATTER_BELOW else 1))


def _calls_per_block(seconds: Sequence[float], budget: Budget) -> list[int]:
    """Chooses how many calls each model gets in a round. The best of more calls is a better time,
    so models that are near each other get as many. Not where the candidate is so far within its
    budget that the bias cannot touch the verdict."""
    baseline, candidate = seconds
    far_within = NEAR * candidate < budget.max_ratio * baseline
    if max(seconds) < NEAR * min(seconds) and not far_within:
        seconds = [min(seconds)] * len(seconds)
    return [
        min(MAX_CALLS, math.ceil(BLOCK_SECONDS / one) + (one < COLD_CACHES_MATTER_BELOW))
        for one in seconds
    ]


def _timing(
    epochs: Sequence[Sequence[latency.Round]],
    calls: tuple[list[float], list[float]],
    limit: float,
    decision: Decision,
) -> Timing:
    rounds = [round for epoch in epochs for round in epoch]
    ratio, low, high = latency.estimate(rounds)
    if math.isinf(high):
        ratios = [second / first for first, second in rounds]
        low, high = min(ratios), max(ratios)
    tails = [1000 * sorted(side)[math.ceil(0.95 * len(side)) - 1] for side in calls]
    return Timing(
        baseline_ms=1000 * statistics.median(first for first, _ in rounds),
        candidate_ms=1000 * statistics.median(second for _, second in rounds),
        baseline_p95_ms=tails[0],
        candidate_p95_ms=tails[1],
        ratio=ratio,
        interval=(low, high),
        max_ratio=limit,
        rounds=len(rounds),
        epochs=len(epochs),
        decision=decision,
    )
