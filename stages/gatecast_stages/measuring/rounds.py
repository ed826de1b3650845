"""Lets two models take turns. Another machine runs this too, on Python 3.8 or later."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple


class Turn(NamedTuple):
    """One round of both models."""

    blocks: list[list[float]]
    """The seconds of each of the baseline's calls, and of each of the candidate's."""
    seconds: float


def alternate(
    timers: Sequence[Callable[[int], list[float]]],
    calls: Sequence[int],
    clock: Callable[[], float] = time.monotonic,
) -> Iterator[Turn]:
    """Yields rounds without end. The model that went second goes first in the next."""
    for order in itertools.cycle([(0, 1), (1, 0)]):
        start = clock()
        blocks = {side: timers[side](calls[side]) for side in order}
        yield Turn([blocks[0], blocks[1]], clock() - start)
