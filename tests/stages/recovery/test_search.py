"""The search's decisions, on a made-up landscape."""

import pytest

from gatecast_stages.recovery.search import Candidate, Search

REGIONS = {"cheap": (0.5, 0.02, 900), "dear": (0.3, 0.2, 10), "useless": (1.0, 0.01, 10)}


def search(loss, goal="latency", max_ratio=0.9, has_time=lambda: True):
    def measure(label, choices):
        own, ratio, size = loss / (1 + choices.gates / 3), 0.4 + 0.01 * choices.gates, 1000
        for factor, time, weights in map(REGIONS.get, choices.float_ops):
            own, ratio, size = own * factor, ratio + time, size + weights
        return Candidate(label, choices, own, ratio, size)

    regions = {name: frozenset([name]) for name in REGIONS}
    searching = Search(measure, 6, lambda _: regions, has_time, goal, max_ratio)
    return searching.choose(tried := searching.run()), tried


def test_it_stops_at_the_first_remedy_that_is_enough():
    assert len(search(0.3)[1]) == 1
    chosen, _ = search(0.75)
    assert (chosen.choices.gates, chosen.choices.float_ops) == (3, set())


@pytest.mark.parametrize(
    ("goal", "float_ops"),
    [("latency", {"cheap"}), ("size", {"dear"}), ("accuracy", {"cheap", "dear"})],
)
def test_the_goal_picks_what_stays_float(goal, float_ops):
    assert search(3.4, goal)[0].choices.float_ops == float_ops


def test_regions_are_joined_where_one_is_not_enough():
    assert search(11)[0].choices.float_ops == {"cheap", "dear"}


def test_a_near_miss_that_is_fast_beats_a_hit_that_is_too_slow():
    chosen, _ = search(9, max_ratio=0.5)
    assert chosen.choices.float_ops == {"cheap"}
    assert 1 < chosen.loss <= 2


def test_no_candidate_starts_after_the_time_is_up():
    assert len(search(100, has_time=lambda: False)[1]) == 1
