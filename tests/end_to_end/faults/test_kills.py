"""Seeded kills lose nothing and publish nothing wrong."""

import pytest

from tests.end_to_end.faults.campaign import Campaign


@pytest.mark.parametrize(
    ("seed", "kills"),
    [(0, 6), *(pytest.param(n, 50, marks=pytest.mark.long) for n in (1, 3, 5, 7))],
)
def test_runs_are_killed_at_random_moments(project, seed, kills):
    campaign = Campaign(project, seed)
    for number in range(1, kills + 1):
        campaign.strike()
        if number % 10 == 0 or number == kills:
            campaign.finish()
    print(*(f"{count:4} {name}" for name, count in sorted(campaign.tally.items())), sep="\n")
