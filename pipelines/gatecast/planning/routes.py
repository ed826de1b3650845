"""Finds the conversions from one format to another, from what the stages declare."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from gatecast.steps import Step, Steps, all_stages, fresh_id, position
from gatecast.system.platforms import Platform
from gatecast_stages.stage import Stage


def routes(start: str, goal: str) -> Iterator[tuple[Stage, ...]]:
    """Yields each route, and last those that cannot be installed on this machine."""
    yield from sorted(_by_length(start, goal), key=lambda route: not all(map(runs_here, route)))


def runs_here(stage: Stage) -> bool:
    return stage.requires not in Platform.here().lacking


def _by_length(start: str, goal: str) -> Iterator[tuple[Stage, ...]]:
    """Yields each route: the shortest first, and among equals in the order of declaration."""
    conversions = [stage for stage in all_stages() if stage.converts]
    pending: deque[tuple[Stage, ...]] = deque([()])
    while pending:
        route = pending.popleft()
        visited = [start, *(stage.gives for stage in route)]
        if visited[-1] == goal:
            yield route
        else:
            onward = (s for s in conversions if s.takes == visited[-1] and s.gives not in visited)
            pending.extend((*route, stage) for stage in onward)


def route_through(steps: Steps, id: str) -> Steps:
    """Gives the conversions of the route that holds this step, or none for any other step."""
    last = steps[position(steps, id)]
    while last.serves and last.stage.converts:
        last = steps[position(steps, last.serves)]
    route = [last] if last.stage.converts else []
    for step in reversed(steps):
        if route and step.stage.converts and step.serves == route[0].id:
            route.insert(0, step)
    return tuple(route)


def detours(steps: Steps, route: Steps) -> Iterator[Steps]:
    """Yields the chain with each other route in place of this one, unless the config chose it.

    A route of one other converter is left out: a repair swaps those.
    """
    if any(s.pinned_via or not s.gate.repair or s.gate.repairs is not None for s in route):
        return
    before, after = (
        steps[: position(steps, route[0].id)],
        steps[position(steps, route[-1].id) + 1 :],
    )
    for stages in routes(route[0].stage.takes, str(route[-1].stage.gives)):
        other = stages != tuple(step.stage for step in route)
        if len(stages) > 1 and other and all(map(runs_here, stages)):
            yield (*before, *_steps_for(stages, route, {s.id for s in (*before, *after)}), *after)


def _steps_for(stages: tuple[Stage, ...], replaced: Steps, taken: set[str]) -> Steps:
    ids: list[str] = []
    for stage in stages:
        ids.append(fresh_id(stage.kind, {*taken, *ids}))
    gate, options = replaced[-1].gate, {step.stage.gives: step.options for step in replaced}
    steps = []
    for id, stage, following in zip(ids, stages, (*ids[1:], None), strict=True):
        given = options.get(stage.gives)
        kept = given.model_dump(exclude_unset=True) if given else {}
        own = stage.options(**{k: v for k, v in kept.items() if k in stage.options.model_fields})
        step = Step(id, stage, own, gate, serves=following)
        steps.append(replace(step, gate=gate.without_absolute_budgets()) if following else step)
    return tuple(steps)
