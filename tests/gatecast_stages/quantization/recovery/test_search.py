"""The search's decisions, on a made-up landscape."""

import pytest

from gatecast_stages.quantization.recovery.search import Candidate, Search
from gatecast_stages.quantization.recovery.suspects import Block

CHEAP, DEAR, USELESS = (1, 1), (3, 3), (5, 5)
REGIONS = {CHEAP: (0.5, 0.02, 900), DEAR: (0.3, 0.2, 10), USELESS: (1.0, 0.01, 10)}


def search(loss, goal="latency", max_ratio=0.9, has_time=lambda _: True):
    def measure(label, remedies):
        own, ratio, size = loss / (1 + remedies.gates / 3), 0.4 + 0.01 * remedies.gates, 1000
        for factor, time, weights in map(REGIONS.get, remedies.float_ops):
            own, ratio, size = own * factor, ratio + time, size + weights
        return Candidate(label, remedies, own, ratio, size)

    suspects = {str(run): (run,) for run in REGIONS}
    searching = Search(measure, 6, lambda _: suspects, [], None, False, has_time, goal, max_ratio)
    return searching.run(), searching.tried


def layered(noises, dynamic=None, goal="latency", max_ratio=1):
    """Each op is a layer that adds its own noise. `dynamic` is the share left at run time."""

    def measure(label, remedies):
        floats = {n - 1 for first, last in remedies.float_ops for n in range(first, last + 1)}
        left, time = (dynamic, 0.6) if remedies.dynamic else (0, 1)
        loss = sum(noise * (left if n in floats else 1) for n, noise in enumerate(noises))
        return Candidate(label, remedies, loss, 0.4 + (time - 0.4) * len(floats) / len(noises), 1)

    def estimate(remedies):
        return measure("", remedies).loss

    blocks = [Block(((n + 1, n + 1),), 1) for n in range(len(noises))]
    mixes = dynamic is not None
    return Search(
        measure, 0, lambda _: {}, blocks, estimate, mixes, lambda _: True, goal, max_ratio
    ).run()


def test_it_stops_at_the_first_remedy_that_is_enough():
    assert len(search(0.3)[1]) == 1
    chosen, _ = search(0.75)
    assert (chosen.remedies.gates, chosen.remedies.float_ops) == (3, ())


@pytest.mark.parametrize(
    ("goal", "float_ops"), [("latency", (CHEAP,)), ("size", (DEAR,)), ("accuracy", (CHEAP, DEAR))]
)
def test_the_goal_picks_what_stays_float(goal, float_ops):
    assert search(3.4, goal)[0].remedies.float_ops == float_ops


def test_regions_are_joined_where_one_is_not_enough():
    assert search(11)[0].remedies.float_ops == (CHEAP, DEAR)


SCATTERED = [50 if n in (2, 9, 14) else 0.01 for n in range(16)]


def test_noisy_layers_are_found_wherever_they_lie():
    assert layered(SCATTERED).remedies.float_ops == ((3, 3), (10, 10), (15, 15))


def test_noise_that_is_spread_evenly_leaves_as_much_integer_as_fits():
    assert 0.7 < layered([0.25] * 16).loss <= 1


@pytest.mark.parametrize(("left", "dynamic"), [(0.001, True), (0.5, False)])
def test_ranges_are_found_at_run_time_only_where_that_is_right(left, dynamic):
    chosen = layered(SCATTERED, left)
    assert chosen.loss <= 1
    assert chosen.remedies.dynamic == dynamic


@pytest.mark.parametrize("goal", ["latency", "accuracy"])
def test_a_right_model_that_is_slow_beats_a_wrong_one(goal):
    assert layered(SCATTERED, goal=goal, max_ratio=0.45).loss <= 1


def test_a_near_miss_that_is_fast_beats_a_hit_that_is_too_slow():
    chosen, _ = search(9, max_ratio=0.5)
    assert chosen.remedies.float_ops == (CHEAP,)
    assert 1 < chosen.loss <= 2


def test_no_candidate_starts_after_the_time_is_up():
    assert len(search(100, has_time=lambda _: False)[1]) == 1
