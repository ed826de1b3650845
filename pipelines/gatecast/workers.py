"""The orchestrator's end of the workers. `gatecast_stages.worker` is the other."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gatecast_stages
from gatecast import machine, telemetry
from gatecast.faults import MachineError, StorageError, check_room
from gatecast.monitor import Monitor
from gatecast.processes import Lifeline, cause_of_death, kill_group, stop
from gatecast.redacting import redacted
from gatecast.toolchains import Toolchain
from gatecast_stages import errors
from gatecast_stages.catalog import package_roots
from gatecast_stages.channel import Channel
from gatecast_stages.errors import GatecastError, StageError
from gatecast_stages.meters import seconds_waiting

IMPORT_SECONDS = 600
_LONGEST_WAIT = 86400
"""`poll` counts milliseconds in 32 bits, and a time limit may be longer than that."""

_ENVIRONMENT = {
    **telemetry.OFF,
    "PYTHONHASHSEED": "0",  # Converters that walk a set would otherwise vary their output.
    "PYTHONUNBUFFERED": "1",
    "PYTHONUTF8": "1",
    "JAX_PLATFORMS": "cpu",
    "TOKENIZERS_PARALLELISM": "false",
    "OPENBLAS_NUM_THREADS": "1",  # Its idle threads spin, and we use the cores ourselves.
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",
}


class TimeLimitError(StageError):
    """A call did not answer in time."""


class HangError(TimeLimitError):
    """A call was silent for longer than its child's patience."""


class Worker:
    """One toolchain's process. It starts, and the toolchain is installed, on first use."""

    def __init__(self, toolchain: Toolchain, folder: Path, log: Path, monitor: Monitor) -> None:
        self._toolchain, self._folder, self._log, self._monitor = toolchain, folder, log, monitor
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._imported: set[str] = set()
        self._closed = False

    def preload(self, modules: Iterable[str]) -> None:
        with machine.working(), self._lock:
            if not self._process or self._process.poll() is not None:
                self._start()
            names = dict.fromkeys(module.partition(":")[0] for module in modules)
            if new := [name for name in names if name not in self._imported]:
                self._ask(preload=new)
                self._imported.update(new)

    @contextmanager
    def child(self, modules: Iterable[str], log: Path) -> Iterator["Child"]:
        self.preload(modules)
        log.parent.mkdir(parents=True, exist_ok=True)
        ours, theirs = socket.socketpair()
        with closing(Lifeline()) as lifeline, closing(Channel(ours.detach())) as channel:
            with self._lock, theirs:
                pid = self._ask(theirs.fileno(), lifeline.far_end, fork=log)["pid"]
                lifeline.tie(-pid)
            child = Child(self, pid, channel, self._monitor, log)
            try:
                yield child
            except (KeyboardInterrupt, SystemExit):
                child.abandon()
                raise
            finally:
                child.end()

    def reap(self, pid: int) -> int:
        """The exit status of a child that has been killed."""
        with self._lock, suppress(StageError):
            return int(self._ask(end=pid)["status"])
        return -signal.SIGKILL

    def close(self) -> None:
        self._closed = True
        if self._process:
            stop(self._process)
            self._lifeline.close()

    def _start(self) -> None:
        self._toolchain.install(self._monitor.note)
        if self._closed:
            raise StageError("the run has ended")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        boot = Path(gatecast_stages.__file__).with_name("boot.py")
        ours, theirs = socket.socketpair()
        self._log.parent.mkdir(parents=True, exist_ok=True)
        self._lifeline = Lifeline()
        with theirs, self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [
                    self._toolchain.python,
                    "-P",
                    boot,
                    str(theirs.fileno()),
                    json.dumps(package_roots()),
                ],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._folder,
                env=_proxies() | inherited | _ENVIRONMENT,
                pass_fds=[theirs.fileno(), self._lifeline.far_end],
                start_new_session=True,
            )
        self._lifeline.tie(-self._process.pid)
        self._channel = Channel(ours.detach())
        self._imported = set()

    def _ask(self, *descriptors: int, **request: object) -> dict[str, Any]:
        """A worker that is left with a question open is ended, or its answers would lag by one."""
        assert self._process
        try:
            self._channel.send(**request)
            for descriptor in descriptors:
                self._channel.send_descriptor(descriptor)
            return self._channel.receive(IMPORT_SECONDS)
        except BaseException as error:
            status = stop(self._process, 1 if isinstance(error, EOFError) else 0)
            if not isinstance(error, EOFError | OSError):
                raise
            check_room(self._log.parent)
            hung = f"it was silent for {IMPORT_SECONDS} s"
            reason = hung if isinstance(error, TimeoutError) else cause_of_death(status)
            message = f"the {self._toolchain.name} worker stopped: {reason}. Its log is {self._log}"
            raise MachineError(message) from None


@dataclass
class Child:
    """A disposable process with the toolchain's imports already made."""

    _worker: Worker
    pid: int
    _channel: Channel
    _monitor: Monitor
    _log: Path
    _status: int | None = None
    patience: float | None = None
    """How long a call may be silent. Time spent waiting for a core is not held against it."""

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
                raise HangError(f"it was stopped after {self.patience:.3g} s") from None
            raise TimeLimitError(f"it was stopped at its time limit of {seconds:.3g} s") from None
        except (EOFError, OSError):
            status = self.end()
            kind = MachineError if status == -signal.SIGKILL else StageError
            raise kind(cause_of_death(status)) from None
        if "no_room" in reply:
            raise StorageError(f"it could not write: {reply['no_room']}. Make room, and run again")
        if "error" in reply:
            raise getattr(errors, reply["kind"])(redacted(reply["error"]))
        return reply["result"]

    def _receive(self, deadline: float) -> dict[str, Any]:
        patience = float("inf") if self.patience is None else self.patience
        start = time.monotonic() - self._waited()
        while True:
            seconds = _left(min(deadline, start + patience + self._waited()))
            with suppress(TimeoutError):
                return self._channel.receive(min(seconds, _LONGEST_WAIT))

    def _waited(self) -> float:
        return 0 if self.patience is None else seconds_waiting(self.pid)

    def abandon(self) -> None:
        """End it with no word to the worker, which may be in the middle of a long import."""
        if self._status is None:
            kill_group(self.pid)
            self._status = -signal.SIGKILL

    def end(self) -> int:
        """Kill it and whatever it started, and return its exit status."""
        if self._status is None:
            kill_group(self.pid)
            self._status = self._worker.reap(self.pid)
        return self._status


class Workers:
    """The workers of one run."""

    def __init__(self, folder: Path, logs: Path, monitor: Monitor) -> None:
        self._folder, self._logs, self._monitor = folder, logs, monitor
        self._workers: dict[Toolchain, Worker] = {}

    def __getitem__(self, toolchain: Toolchain) -> Worker:
        log = self._logs / f"worker-{toolchain.name}.log"
        fresh = Worker(toolchain, self._folder, log, self._monitor)
        return self._workers.setdefault(toolchain, fresh)  # In one step, since threads ask too.

    def start_early(self, toolchain: Toolchain, modules: Iterable[str]) -> None:
        """Make imports beside the work in hand. An error here is met again when it matters."""
        if not toolchain.installed:
            return
        worker = self[toolchain]

        def preload() -> None:
            with suppress(GatecastError, OSError):
                worker.preload(modules)

        threading.Thread(target=preload, daemon=True).start()

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()


def _proxies() -> dict[str, str]:
    """With none of these set, urllib asks macOS for them, which crashes a forked process."""
    if sys.platform == "darwin":
        from urllib.request import getproxies

        return {f"{kind}_proxy": url for kind, url in ({"no": "localhost"} | getproxies()).items()}
    return {}


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds
