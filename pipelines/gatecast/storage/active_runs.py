"""Which runs are in progress, so that cleaning up never takes what one of them uses.

A run stamps whatever it uses with the time. Cleaning spares all that was stamped since the oldest
run in progress began.
"""

import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from gatecast.system import atomic
from gatecast.system.home import home

RUN_ID = r"\d{8}-\d{6}-\d{3}-[0-9a-f]{4}"
"""Tells what a run wrote from whatever else is in the same folder."""


def new_run_id(started: datetime) -> str:
    return f"{started:%Y%m%d-%H%M%S-%f}"[:-3] + f"-{uuid.uuid4().hex[:4]}"


@contextmanager
def running(id: str) -> Iterator[None]:
    """Marks a run as in progress, by a lock that ends with its process, however that ends."""
    with atomic.locked(_folder() / ".lock", fcntl.LOCK_SH):
        marker = (_folder() / id).open("w")
        fcntl.flock(marker, fcntl.LOCK_EX)
    with marker:
        try:
            yield
        finally:
            Path(marker.name).unlink(missing_ok=True)


def stamp(path: Path) -> None:
    """Marks a path as in use. Call this before looking whether it is there."""
    with atomic.locked(_folder() / ".lock", fcntl.LOCK_SH), suppress(FileNotFoundError):
        os.utime(path)


@contextmanager
def paused() -> Iterator[dict[str, float]]:
    """The runs in progress, each with its start. Meanwhile none starts, and nothing is stamped."""
    with atomic.locked(_folder() / ".lock", fcntl.LOCK_EX):
        runs = {}
        for path in _folder().glob("[!.]*"):
            with suppress(FileNotFoundError), path.open() as marker:
                try:
                    fcntl.flock(marker, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    path.unlink()
                except BlockingIOError:
                    runs[path.name] = path.stat().st_mtime
        yield runs


def _folder() -> Path:
    return home() / "running"
