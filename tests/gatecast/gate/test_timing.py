"""The statistics, on seeded and simulated timings."""

import random
from collections import Counter
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatecast.config.gate_settings import GateSettings
from gatecast.gate import latency
from gatecast.gate.budget import Budget
from gatecast.gate.timing import ROUNDS_ALLOWED, SECONDS_ALLOWED, time_pair

BUDGET = Budget(settings=GateSettings(), latency="enforce", max_ratio=1.10)


class Machine:
    """Has jitter, bursts of load, a slow first call, and processes that are lucky or not."""

    def __init__(self, seed, ratio, seconds=0.01, jitter=0.02, burst=1.0, luck=0.0):
        self.random, self.now = random.Random(seed), 0.0
        self.seconds, self.jitter, self.burst, self.luck = (
            (seconds, ratio * seconds),
            jitter,
            burst,
            luck,
        )
        self.loaded, self.switch, self.processes = False, 0.0, 0
        self.renew()

    def renew(self):
        self.factors = [self.random.lognormvariate(0, self.luck) for _ in self.seconds]
        self.cold, self.processes = [True, True], self.processes + 1

    def call(self, side):
        while self.now >= self.switch:
            self.loaded, self.switch = not self.loaded, self.switch + self.random.expovariate(5)
        seconds = (
            self.seconds[side] * self.factors[side] * self.random.lognormvariate(0, self.jitter)
        )
        seconds *= self.random.uniform((1 + self.burst) / 2, self.burst) if self.loaded else 1
        seconds *= 5 if self.cold[side] else 1
        self.cold[side] = False
        self.now += seconds
        return seconds

    def gate(self, budget=BUDGET):
        timers = [lambda n, side=side: [self.call(side) for _ in range(n)] for side in (0, 1)]
        return time_pair(timers, budget, self.renew, lambda: self.now)


def verdicts(ratio, trials=200, **conditions):
    return Counter(Machine(seed, ratio, **conditions).gate().decision for seed in range(trials))


@pytest.mark.parametrize("seconds", [0.002, 0.1])
def test_load_and_luck_neither_raise_an_alarm_nor_hide_a_slowdown(seconds):
    hostile = {"seconds": seconds, "burst": 2.0, "luck": 0.025}
    same, slower = verdicts(1.0, **hostile), verdicts(1.25, **hostile)
    assert same["fail"] <= 1
    assert same["inconclusive"] <= 10
    assert slower["pass"] == 0
    assert slower["fail"] >= 190


@pytest.mark.parametrize(("ratio", "decision"), [(0.5, "pass"), (1.0, "pass"), (1.25, "fail")])
def test_a_clear_verdict_on_a_10_ms_model_takes_under_a_second(ratio, decision):
    machine = Machine(0, ratio, jitter=0.01)
    timing = machine.gate()
    assert timing.decision == decision
    assert machine.now < 1
    assert timing.interval[0] <= ratio <= timing.interval[1]
    assert machine.processes == timing.epochs == (2 if decision == "fail" else 1)


def test_a_slowdown_is_confirmed_by_a_second_pair_of_processes_with_no_more_rounds():
    slow, gross = Machine(0, 1.25).gate(), Machine(0, 2.0).gate()
    assert (slow.decision, slow.rounds, slow.epochs) == ("fail", 10, 2)
    assert (gross.decision, gross.rounds, gross.epochs) == ("fail", 10, 1)


def test_one_unlucky_process_is_outvoted():
    machine = Machine(0, 1.0)
    machine.factors = [1, 1.3]
    timing = machine.gate()
    assert timing.decision == "pass"
    assert timing.epochs in (3, 4)


@pytest.mark.parametrize(
    ("seconds", "first_calls"), [((0.0185, 0.0197), (1, 1)), ((0.005, 0.0053), (1, 8))]
)
def test_cold_caches_are_not_held_against_one_side(seconds, first_calls):
    """Neither for lying across the bound above which a block has one call, nor for a slow start."""
    now, penalties = [0.0], list(first_calls)

    def timer(side, calls):
        block = [1.3 * seconds[side] * penalties[side], *[seconds[side]] * (calls - 1)]
        penalties[side], now[0] = 1, now[0] + sum(block)
        return block

    timing = time_pair([partial(timer, side) for side in (0, 1)], BUDGET, clock=lambda: now[0])
    assert (timing.decision, timing.ratio) == ("pass", pytest.approx(seconds[1] / seconds[0]))


def test_the_interval_holds_at_every_look_at_once():
    def ever_misses(seed):
        chance = random.Random(seed)
        rounds = [(1.0, chance.lognormvariate(0, 0.3)) for _ in range(120)]
        intervals = (latency.estimate(rounds[:n])[1:] for n in range(1, len(rounds)))
        return any(not low <= 1 <= high for low, high in intervals)

    assert sum(map(ever_misses, range(600))) <= 600 * latency.ERROR_RATE


def test_a_narrow_interval_across_the_budget_goes_by_its_estimate():
    assert verdicts(1.09, trials=20, jitter=0.005) == {"pass": 20}
    assert verdicts(1.11, trials=20, jitter=0.005) == {"fail": 20}


def test_noise_that_hides_the_answer_is_inconclusive_and_ends_in_time():
    machine = Machine(0, 1.10, jitter=0.6)
    timing = machine.gate()
    assert (timing.decision, timing.rounds) == ("inconclusive", ROUNDS_ALLOWED)
    assert machine.now < SECONDS_ALLOWED[1] / 2


def test_a_model_that_takes_seconds_is_not_given_many_rounds():
    timing = Machine(0, 300).gate()
    assert (timing.decision, timing.rounds) == ("fail", 3)
    assert timing.interval[0] <= timing.ratio <= timing.interval[1] < 400


def test_the_tail_shows_what_the_median_hides():
    timing = Machine(3, 1.0, burst=3.0).gate()
    assert timing.candidate_p95_ms > 20
    assert Machine(3, 1.0).gate().candidate_p95_ms < 11


@given(st.lists(st.floats(0.1, 10), min_size=1, max_size=60), st.floats(0.5, 2), st.booleans())
def test_a_verdict_never_contradicts_its_estimate(ratios, limit, out_of_time):
    rounds = [(1.0, ratio) for ratio in ratios]
    decision = latency.decide([rounds[::2], rounds[1::2]], limit, out_of_time)
    assert decision != ("fail" if latency.estimate(rounds)[0] <= limit else "pass")
    assert decision or not out_of_time


@pytest.mark.parametrize(("max_ratio", "equal"), [(0.45, True), (1.1, True), (2.0, False)])
def test_both_get_as_many_calls_unless_the_verdict_is_far_from_doubt(max_ratio, equal):
    machine, blocks = Machine(0, 0.4, seconds=0.05, jitter=0), ([], [])

    def timer(side, calls):
        blocks[side].append(calls)
        return [machine.call(side) for _ in range(calls)]

    budget = BUDGET.model_copy(update={"max_ratio": max_ratio})
    timing = time_pair([partial(timer, 0), partial(timer, 1)], budget, clock=lambda: machine.now)
    assert (timing.decision, timing.ratio) == ("pass", pytest.approx(0.4))
    assert (blocks[0][-1] == blocks[1][-1]) == equal
