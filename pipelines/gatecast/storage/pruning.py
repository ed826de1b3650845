"""What gatecast keeps on this machine and can make again, and how to give the space back."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gatecast.storage import active_runs
from gatecast.system import atomic
from gatecast.system.home import home
from gatecast.system.redaction import redact_logs
from gatecast_stages.errors import InputError

PARTS = {
    "models": "store/objects/*",
    "records": "store/*",
    "scratch": "store/scratch/*",
    "logs": "logs/*",
    "reproducers": "reproducers/*",
    "digests": "digests/*",
}
_OURS = re.compile(rf"[0-9a-f]{{16}}|[0-9a-f]{{32}}(\.json)?|{active_runs.RUN_ID}|{atomic.PARTIAL}")
"""GATECAST_HOME may name a folder in which `logs` or `store` holds other things too."""
_CLOCK_SLACK = 2.0
"""Some file systems round their times this far."""
_DEFAULT_GB, _UNUSED_DAYS = 20, 90
_LOOK_EVERY_SECONDS, _LOOK_EVERY_SHARE = 86400, 0.05
"""Listing the cache is slow, so it waits for a day to pass or for this share of the cap to come."""


@dataclass(frozen=True)
class Item:
    part: str
    path: Path
    size: int
    used: float


def size_of(path: Path) -> int:
    """Adds up the bytes at a path. A file that goes away meanwhile counts for nothing."""
    total = 0
    inside = (os.path.join(top, name) for top, _, names in os.walk(path) for name in names)
    for file in inside if path.is_dir() else [str(path)]:
        with suppress(FileNotFoundError):
            total += os.lstat(file).st_size
    return total


def items() -> list[Item]:
    """Lists what the cache holds, the least recently used first."""
    found = []
    for part in PARTS:
        for path in (path for path in _paths(part) if _OURS.fullmatch(path.name)):
            with suppress(FileNotFoundError):
                found.append(Item(part, path, size_of(path), path.stat().st_mtime))
    return sorted(found, key=lambda item: item.used)


def choose(found: list[Item], unused_since: float, max_bytes: float) -> list[Item]:
    """Picks all that is older than the time, and then the oldest until the rest fits."""
    excess, chosen = sum(item.size for item in found) - max_bytes, []
    for item in found:
        if item.used < unused_since or excess > 0 or item.part == "scratch":
            chosen.append(item)
            excess -= item.size
    return chosen


def prune(days: float, max_bytes: float) -> tuple[list[Item], list[Item]]:
    """Removes old entries. Gives those, and the ones spared for a run in progress."""
    chosen = choose(items(), time.time() - days * 86400, max_bytes)
    removed, spared, doomed = [], [], []
    with active_runs.paused() as runs:
        oldest = min(runs.values(), default=float("inf")) - _CLOCK_SLACK
        for item in chosen:
            with suppress(FileNotFoundError):
                if item.path.stat().st_mtime >= oldest:
                    spared.append(item)
                    continue
                doomed.append(item.path.rename(atomic.temporary_beside(item.path)))
                removed.append(item)
    for path in doomed:  # The slow part, for which no run has to wait.
        atomic.remove(path)
    return removed, spared


def cap_bytes() -> float:
    """The size to which runs keep the cache."""
    written = os.environ.get("GATECAST_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError):
        if float(written) >= 0:
            return float(written) * 1e9
    raise InputError(
        f'GATECAST_CACHE_GB is "{written}". Give a number of gigabytes, such as 50, or inf'
    )


def keep_under(cap: float, added_bytes: int) -> None:
    """Prune if it is due. Call it while the run is in progress, so that its own work stays."""
    tally, now = home() / "store" / "added", time.time()
    try:
        looked, added = map(float, tally.read_text().split())
    except (OSError, ValueError):
        looked, added = 0, 0
    added += added_bytes
    with suppress(OSError):  # Tidying up is not worth the result of a build.
        if added > cap * _LOOK_EVERY_SHARE or abs(now - looked) > _LOOK_EVERY_SECONDS:
            atomic.write_text(tally, f"{now} 0")
            prune(_UNUSED_DAYS, cap)
        elif added_bytes:
            atomic.write_text(tally, f"{looked} {added}")


def after_run(id: str) -> None:
    redact_logs(home() / "logs" / id)
    shutil.rmtree(home() / "store" / "scratch" / id, ignore_errors=True)


def after_killed_runs() -> None:
    """Removes killed runs' scratch folders, whose models may be what filled the disk."""
    found = {path.name for path in _paths("scratch") if re.fullmatch(active_runs.RUN_ID, path.name)}
    if found:
        with active_runs.paused() as runs:
            found -= runs.keys()
        for id in found:
            after_run(id)


def _paths(part: str) -> Iterator[Path]:
    for path in home().glob(PARTS[part]):
        if part != "records":
            yield path
        elif path.name not in ("objects", "scratch"):
            yield from (Path(top, name) for top, _, names in os.walk(path) for name in names)
