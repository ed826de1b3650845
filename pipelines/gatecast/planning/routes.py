"""Finds the conversions from one format to another, from what the stages declare."""

from collections import deque
from collections.abc import Iterator

from gatecast.steps import all_stages
from gatecast_stages.stage import Stage


def routes(start: str, goal: str) -> Iterator[tuple[Stage, ...]]:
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
