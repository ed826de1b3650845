"""Calls into a worker's child, with deadlines."""

import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gatecast.monitor import Monitor
from gatecast.system.errors import MachineError, StorageError, check_room, error_named
from gatecast.system.processes import cause_of_death, kill_group
from gatecast.system.redaction import redacted
from gatecast_stages.errors import GatecastError, StageError
from gatecast_stages.meters import seconds_waiting
from gatecast_stages.worker.channel import Channel

_LONGEST_WAIT = 86400
"""`poll` counts milliseconds in 32 bits, and a time limit may be longer than that."""


class TimeLimitError(StageError):
    """A call did not answer within its time limit, or was silent beyond its child's patience."""


@dataclass
class Child:
    """A disposable process with the toolchain's imports already made."""

    _reap: Callable[[int], int]
    pid: int
    _channel: Channel
    _monitor: Monitor
    _log: Path
    _status: int | None = None
    patience: float | None = None
    """How long a call may be silent. Time spent waiting for a core is not held against it."""

    @property
    def is_ready(self) -> bool:
        """Whether it can take a call. An idle child says nothing, unless that it has gone."""
        return self._status is None and not self._channel.has_news

    def start_afresh(self, log: Path, seconds: float) -> None:
        self._log = log
        self.call("gatecast_stages.worker.server:start_afresh", seconds, log=log)

    def call(self, function: str, seconds: float, /, **arguments: object) -> Any:
        try:
            return self._call(function, seconds, arguments)
        except GatecastError:
            check_room(self._log.parent)
            raise

    def _call(self, function: str, seconds: float, arguments: dict[str, object]) -> Any:
        deadline = time.monotonic() + seconds
        try:
            self._channel.send(call=function, arguments=arguments)
            while (reply := self._receive(deadline)).keys() & {"progress", "note"}:
                if "note" in reply:
                    self._monitor.note(redacted(reply["note"]))
                else:
                    self._monitor.progress(*reply["progress"])
        except TimeoutError:
            self.end()
            if time.monotonic() < deadline:
                raise TimeLimitError(f"it was stopped after {self.patience:.3g} s") from None
            raise TimeLimitError(f"it was stopped at its time limit of {seconds:.3g} s") from None
        except (EOFError, OSError):
            status = self.end()
            kind = MachineError if status == -signal.SIGKILL else StageError
            raise kind(cause_of_death(status)) from None
        if "no_room" in reply:
            raise StorageError(f"it could not write: {reply['no_room']}. Make room, and run again")
        if "error" in reply:
            raise error_named(reply["kind"])(redacted(reply["error"]))
        return reply["result"]

    def _receive(self, deadline: float) -> dict[str, Any]:
        patience = float("inf") if self.patience is None else self.patience
        start = time.monotonic() - self._waited()
        while (left := min(deadline, start + patience + self._waited()) - time.monotonic()) > 0:
            with suppress(TimeoutError):
                return self._channel.receive(min(left, _LONGEST_WAIT))
        raise TimeoutError

    def _waited(self) -> float:
        return 0 if self.patience is None else seconds_waiting(self.pid)

    def abandon(self) -> None:
        """Kill it, and wait neither for that nor for its worker, which may be in a long import."""
        if self._status is None:
            kill_group(self.pid)
            self._status = -signal.SIGKILL

    def end(self) -> int:
        """Kill it and whatever it started, and return its exit status."""
        if self._status is None:
            kill_group(self.pid)
            self._status = self._reap(self.pid)
        return self._status
