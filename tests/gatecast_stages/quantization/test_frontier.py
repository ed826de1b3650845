from itertools import pairwise, product

from hypothesis import given
from hypothesis import strategies as st

from gatecast_stages.quantization.frontier import Option, closest_within, frontier

AMOUNTS = st.integers(0, 20)
PARTS = st.lists(st.lists(st.builds(Option, AMOUNTS, AMOUNTS), min_size=1, max_size=3), max_size=5)


@given(parts=PARTS, toll=st.integers(0, 5), limit=st.integers(0, 60))
def test_no_plan_beats_the_frontier(parts, toll, limit):
    def totals(choices):
        chosen = [options[choice] for options, choice in zip(parts, choices, strict=True)]
        tolls = toll * sum(one != other for one, other in pairwise(choices))
        return sum(one.cost for one in chosen) + tolls, sum(one.error for one in chosen)

    plans = frontier(parts, lambda _, last, own: toll * (last != own))
    every = [totals(choices) for choices in product(*(range(len(part)) for part in parts))]
    assert all(totals(plan.choices) == plan[:2] for plan in plans)
    if costs := [cost for cost, error in every if error <= limit]:
        assert next(plan.cost for plan in plans if plan.error <= limit) == min(costs)
    if errors := [error for cost, error in every if cost <= limit]:
        assert closest_within(plans, limit).error == min(errors)


def test_a_long_frontier_keeps_its_ends_and_stays_near_the_best():
    parts = [[Option(0, 1 + n / 100), Option(1 + n / 1000, 0)] for n in range(100)]
    plans = frontier(parts)
    assert (plans[0].cost, plans[-1].error) == (0, 0)
    best = sum(part[0].error for part in parts[:50])
    assert closest_within(plans, sum(part[1].cost for part in parts[50:])).error < 1.1 * best
