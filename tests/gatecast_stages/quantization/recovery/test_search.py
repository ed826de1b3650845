"""The search's decisions, on a made-up landscape."""

import pytest

from gatecast_stages.quantization.recovery.search import Candidate, Search

CHEAP, DEAR, USELESS = (1, 1), (3, 3), (5, 5)
REGIONS = {CHEAP: (0.5, 0.02, 900), DEAR: (0.3, 0.2, 10), USELESS: (1.0, 0.01, 10)}


def search(loss, goal="latency", max_ratio=0.9, has_time=lambda: True, suspected=REGIONS):
    def measure(label, remedies):
        own, ratio, size = loss / (1 + remedies.gates / 3), 0.4 + 0.01 * remedies.gates, 1000
        for factor, time, weights in map(REGIONS.get, remedies.float_ops):
            own, ratio, size = own * factor, ratio + time, size + weights
        return Candidate(label, remedies, own, ratio, size)

    suspects = {str(run): (run,) for run in suspected}
    others = {str(run): (run,) for run in REGIONS if run not in suspected}
    searching = Search(measure, 6, lambda _: suspects, others, has_time, goal, max_ratio)
    return searching.run(), searching.tried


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


def test_the_rest_of_the_graph_is_measured_only_while_the_budget_is_missed():
    assert search(11, suspected=[USELESS])[0].remedies.float_ops == (CHEAP, DEAR)
    assert not any(DEAR in one.remedies.float_ops for one in search(2.5, suspected=[USELESS])[1])


def test_a_near_miss_that_is_fast_beats_a_hit_that_is_too_slow():
    chosen, _ = search(9, max_ratio=0.5)
    assert chosen.remedies.float_ops == (CHEAP,)
    assert 1 < chosen.loss <= 2


def test_no_candidate_starts_after_the_time_is_up():
    assert len(search(100, has_time=lambda: False)[1]) == 1
