"""Keeps this user's other gatecast work from disturbing a timing, without holding it up for long.

Work waits for a timing, but only so long. A timing waits for all that use the CPU, and is taken
again if any of them ran beside it after all. Nobody waits for a stopped or idle process.

Each party first makes its claim and then looks for others, so of two, at least one sees the other.
"""

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from gatecast.system.claims import Claim, Kind, claimed, claims
from gatecast.system.errors import HaltingError

T = TypeVar("T")
Note = Callable[[str], None]

PATIENCE_SECONDS = 20
"""How long work waits for timings. Nearly all of them end sooner."""
LOOK_SECONDS = 0.7
"""How often a waiter looks at what a holder is doing."""
POLL_SECONDS = 0.02

_thread = threading.local()


@contextmanager
def working(note: Note, time_limit: float = PATIENCE_SECONDS) -> Iterator[None]:
    """Marks work that would disturb a timing. Any amount of it may run at once."""
    if getattr(_thread, "holds", False):
        yield
        return
    wait = _Wait(note, min(time_limit, PATIENCE_SECONDS))
    while True:
        with claimed("work"):
            if not (timings := [other for other in claims() if not other.is_work]):
                with _holding():
                    yield
                return
        wait.outlast(timings)
        for timing in timings:
            if not timing.is_ours:
                timing.demote()


def quietly(measure: Callable[[], T], note: Note, time_limit: float, remote: bool = False) -> T:
    """Calls `measure` until it has once had the machine to itself, and gives that result.

    `remote` says that the model runs elsewhere, where this timing and others' work on the same
    device look idle from here. Only a stopped process then counts as resting.
    """
    wait = _Wait(note, time_limit, only_stopped=remote)
    kind: Kind = "firm" if remote else "timing"
    while True:
        with claimed(kind) as ours:
            others = [other for other in claims() if other.path.stem != ours.path.stem]
            if not (timings := [other for other in others if not other.is_work]):
                resting = wait.outlast_or_fail(others)
                if not ours.path.exists():
                    continue
                with _holding():
                    result = measure()
                if ours.path.exists() and all(other.has_rested() for other in resting):
                    return result
        if timings:
            for timing in wait.outlast_or_fail(timings):
                timing.demote()
            time.sleep(random.uniform(0, POLL_SECONDS))  # Both may have given way.
        else:
            note("Other gatecast work ran beside this timing, so it is taken again")
            kind = "firm"  # Or two timings of models that sleep would pass each other for ever.
            wait.for_a_pause()


@contextmanager
def _holding() -> Iterator[None]:
    _thread.holds = True
    try:
        yield
    finally:
        _thread.holds = False


class _Wait:
    """One party's waiting, with a limit on its sum. It names each holder that takes a while."""

    def __init__(self, note: Note, seconds: float, only_stopped: bool = False) -> None:
        self._note, self._limit, self._left = note, seconds, seconds
        self._only_stopped = only_stopped
        self._named: set[int] = set()

    def outlast(self, awaited: list[Claim]) -> tuple[list[Claim], list[Claim]]:
        """Waits until each claim has ended or rests. Gives those that rest and those still busy."""
        resting: list[Claim] = []
        looked, looks = time.monotonic(), 0
        while awaited:
            before = time.monotonic()
            time.sleep(POLL_SECONDS)
            held = {claim.path.stem: claim.is_work for claim in claims()}
            # A timing that someone has demoted is no longer awaited as a timing.
            awaited = [claim for claim in awaited if held.get(claim.path.stem) == claim.is_work]
            if before - looked > LOOK_SECONDS:
                looked, looks = before, looks + 1
                resting += [claim for claim in awaited if claim.has_rested(self._only_stopped)]
                awaited = [claim for claim in awaited if claim not in resting]
                for claim in awaited if looks > 1 else ():
                    self._name(claim)
            self._left -= time.monotonic() - before
            if self._left <= 0:
                break
        return resting, awaited

    def outlast_or_fail(self, awaited: list[Claim]) -> list[Claim]:
        resting, busy = self.outlast(awaited)
        if busy:
            raise HaltingError(
                f"it could not be timed: {busy[0].describe()} kept the machine busy for the time "
                f"limit of {self._limit:g} s. Run again once that has ended, or raise "
                "gate.time_limit"
            )
        return resting

    def for_a_pause(self) -> None:
        """Lets a run that would not wait for the timing finish, or it would spoil the next too."""
        while True:
            time.sleep(LOOK_SECONDS)
            self._left -= LOOK_SECONDS
            if len(self.outlast_or_fail(others := claims())) == len(others):
                return

    def _name(self, claim: Claim) -> None:
        if not claim.is_ours and claim.pid not in self._named:
            self._named.add(claim.pid)
            why = "would disturb this run's timing" if claim.is_work else "is timing a model"
            self._note(f"Waiting for {claim.describe()}, which {why}")
