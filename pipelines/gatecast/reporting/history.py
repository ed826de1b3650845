"""Every run on this machine, in SQLite."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from typing import Self

from gatecast.result import BuildResult, Result, Status
from gatecast.system.home import home
from gatecast_stages.errors import GatecastError
from gatecast_stages.frozen import Frozen

_VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS runs
    (id TEXT PRIMARY KEY, name TEXT NOT NULL, status TEXT NOT NULL, entry TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS runs_by_name ON runs (name, id);
PRAGMA user_version = {_VERSION};
COMMIT"""
_PASSING = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY)
"""Errors that leave the history as good as it was."""


class HistoryError(GatecastError):
    """The history cannot be read or written."""


class BuildEntry(Frozen):
    """One build of a run, with the figures of the last model that it made."""

    target: str
    status: Status
    stopped_at: str | None = None
    cause: str | None = None
    latency_ms: float | None = None
    size_bytes: int | None = None
    scores: dict[str, float]
    version: str | None = None

    @classmethod
    def of(cls, build: BuildResult) -> Self:
        rows = build.stages[::-1]
        scores = next((row.fidelity["scores"] for row in rows if row.fidelity), None) or {}
        return cls(
            target=build.target,
            status=build.status,
            stopped_at=build.stopped_at,
            cause=next((row.cause for row in rows if row.id == build.stopped_at), None),
            latency_ms=next((row.latency_ms for row in rows if row.latency_ms), None),
            size_bytes=next((row.size_bytes for row in rows if row.size_bytes), None),
            scores={name: score["candidate"] for name, score in scores.items()},
            version=build.version,
        )


class Entry(Frozen):
    id: str
    name: str
    started: datetime
    seconds: float
    nightly: bool
    status: Status
    cpu: str
    report: str | None = None
    builds: tuple[BuildEntry, ...]

    @classmethod
    def of(cls, result: Result, id: str, started: datetime, nightly: bool) -> Self:
        return cls(
            id=id,
            name=result.name,
            started=started,
            seconds=round((datetime.now(started.tzinfo) - started).total_seconds(), 2),
            nightly=nightly,
            status=result.status,
            cpu=result.machine.cpu,
            builds=tuple(map(BuildEntry.of, result.builds)),
        )


def record(*entries: Entry) -> None:
    rows = ((entry.id, entry.name, entry.status, entry.model_dump_json()) for entry in entries)
    with _database() as database:
        database.executemany("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?)", rows)


def read(name: str | None = None, limit: int | None = None, failed: bool = False) -> list[Entry]:
    """Lists the recorded runs, the newest first."""
    conditions = ["name = :name" if name else "1", "status != 'passed'" if failed else "1"]
    query = f"SELECT entry FROM runs WHERE {' AND '.join(conditions)} ORDER BY id DESC LIMIT :limit"
    with _database() as database:
        rows = database.execute(query, {"name": name, "limit": limit or -1})
        entries = []
        for (text,) in rows:
            with suppress(ValueError):  # One damaged row is no reason to hide the others.
                entries.append(Entry.model_validate_json(text))
        return entries


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    path = home() / "history.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=30)) as database, database:
            database.text_factory = bytes  # Decoded row by row, where damage can be passed over.
            if not (version := database.execute("PRAGMA user_version").fetchone()[0]):
                database.executescript(_SCHEMA)  # Another run may be doing so too.
            if version > _VERSION:
                raise HistoryError(f"{path} was written by a newer gatecast. Upgrade to use it")
            yield database
    except sqlite3.Error as error:
        passing = getattr(error, "sqlite_errorcode", 0) & 0xFF in _PASSING
        remedy = "" if passing else ". Move it away to start a new history"
        raise HistoryError(f"{path}: {error}{remedy}") from None
