"""Accounts for where a run's time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from gatecast_stages.frozen import Frozen

Account = Literal["install", "imports", "stages", "gates"]


class Times(Frozen):
    """Seconds on the wall clock. Work in the background counts only while the run waits for it."""

    install: float = 0.0
    """Building toolchains."""
    imports: float = 0.0
    """Starting workers, and their imports."""
    stages: float = 0.0
    """The stages' own work, with that of repairs which were not kept."""
    gates: float = 0.0
    """Loading, timing and comparing models."""
    overhead: float = 0.0
    """All else: hashing, the store, describing models, publishing and the report."""
    total: float = 0.0


class Ledger:
    """Adds up seconds by account, for the thread that drives the run. Charges are not nested."""

    def __init__(self) -> None:
        self._opened = time.perf_counter()
        self._seconds = defaultdict[str, float](float)

    def add(self, account: Account, seconds: float) -> None:
        self._seconds[account] += seconds

    @contextmanager
    def charging(self, account: Account) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.add(account, time.perf_counter() - start)

    def times(self) -> Times:
        total = time.perf_counter() - self._opened
        return Times(**self._seconds, overhead=total - sum(self._seconds.values()), total=total)
