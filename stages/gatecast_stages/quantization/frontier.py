"""Picks a precision for each part of a model, from what each choice costs and how much it errs.

Costs add up, and so do errors, as the energies of independent noises do. The units are the
caller's: milliseconds or bytes, and a share of a budget or a divergence.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

_MOST_PLANS = 200
"""A longer frontier is thinned, which keeps a model of a thousand parts under a second."""


class Option(NamedTuple):
    cost: float
    error: float


class Plan(NamedTuple):
    cost: float
    error: float
    choices: tuple[int, ...]
    """For each part, the place of its option."""


Border = Callable[[int, int, int], float]
"""From a part's place, the choice of the part before it and its own, to what joining them costs."""


def frontier(parts: Sequence[Sequence[Option]], border: Border | None = None) -> list[Plan]:
    """Gives the plans that no other beats in both cost and error, from the cheapest on."""
    by_last = [[Plan(0, 0, ())]]
    for place, options in enumerate(parts):
        by_last = [
            _unbeaten(
                Plan(cost + option.cost + toll, error + option.error, (*choices, choice))
                for last, plans in enumerate(by_last)
                for toll in [border(place, last, choice) if border and place else 0]
                for cost, error, choices in plans
            )
            for choice, option in enumerate(options)
        ]
    return _unbeaten(plan for plans in by_last for plan in plans)


def closest_within(plans: Sequence[Plan], cost: float) -> Plan:
    """Gives a frontier's closest plan that costs no more than this, or else its cheapest."""
    return next((plan for plan in reversed(plans) if plan.cost <= cost), plans[0])


def _unbeaten(plans: Iterable[Plan]) -> list[Plan]:
    kept: list[Plan] = []
    for plan in sorted(plans):
        if not kept or plan.error < kept[-1].error:
            kept.append(plan)
    if len(kept) <= _MOST_PLANS:
        return kept
    step = (kept[-1].cost - kept[0].cost) / _MOST_PLANS
    closest = {int((plan.cost - kept[0].cost) / step): plan for plan in kept[1:]}
    return [kept[0], *closest.values()]
