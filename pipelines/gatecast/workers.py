"""The orchestrator's end of the workers. `gatecast_stages.worker` is the other."""

import json
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gatecast_stages
from gatecast import machine, telemetry
from gatecast.monitor import Monitor
from gatecast.toolchains import Toolchain
from gatecast_stages import errors
from gatecast_stages.catalog import package_roots
from gatecast_stages.channel import Channel
from gatecast_stages.errors import GatecastError, StageError
from gatecast_stages.meters import seconds_waiting

IMPORT_SECONDS = 600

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
                self._channel.send(preload=new)
                self._reply()
                self._imported.update(new)

    @contextmanager
    def child(self, modules: Iterable[str], log: Path) -> Iterator["Child"]:
        self.preload(modules)
        log.parent.mkdir(parents=True, exist_ok=True)
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            self._channel.send(fork=log)
            self._channel.send_descriptor(theirs.fileno())
            child = Child(self, self._reply()["pid"], Channel(ours.detach()), self._monitor)
        try:
            yield child
        finally:
            child.end()

    def reap(self, pid: int) -> int:
        """Kill a child and whatever it started, and return its exit status."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
        with self._lock, suppress(StageError, OSError):
            self._channel.send(end=pid)
            return int(self._reply()["status"])
        return -signal.SIGKILL

    def close(self) -> None:
        self._closed = True
        if self._process:
            self._process.kill()
            self._process.wait()

    def _start(self) -> None:
        self._toolchain.install(self._monitor.note)
        if self._closed:
            raise StageError("the run has ended")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        boot = Path(gatecast_stages.__file__).with_name("boot.py")
        ours, theirs = socket.socketpair()
        self._log.parent.mkdir(parents=True, exist_ok=True)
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
                env=inherited | _ENVIRONMENT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._channel = Channel(ours.detach())
        self._imported = set()

    def _reply(self) -> dict[str, Any]:
        try:
            return self._channel.receive(IMPORT_SECONDS)
        except (EOFError, TimeoutError):
            message = f"the {self._toolchain.name} worker stopped. Its log is {self._log}"
            raise StageError(message) from None


@dataclass
class Child:
    """A disposable process with the toolchain's imports already made."""

    _worker: Worker
    pid: int
    _channel: Channel
    _monitor: Monitor
    _status: int | None = None
    patience: float | None = None
    """How long a call may be silent. Time spent waiting for a core is not held against it."""

    def call(self, function: str, seconds: float, /, **arguments: object) -> Any:
        deadline = time.monotonic() + seconds
        try:
            self._channel.send(call=function, arguments=arguments)
            while "progress" in (reply := self._receive(deadline)):
                self._monitor.progress(*reply["progress"])
        except TimeoutError:
            self.end()
            if time.monotonic() < deadline:
                raise HangError(f"it was stopped after {self.patience:.3g} s") from None
            raise TimeLimitError(f"it was stopped at its time limit of {seconds:.3g} s") from None
        except (EOFError, OSError):
            raise StageError(_death(self.end())) from None
        if "error" in reply:
            raise getattr(errors, reply["kind"])(reply["error"])
        return reply["result"]

    def _receive(self, deadline: float) -> dict[str, Any]:
        if self.patience is None:
            return self._channel.receive(_left(deadline))
        start = time.monotonic() - seconds_waiting(self.pid)
        while True:
            patience_ends = start + self.patience + seconds_waiting(self.pid)
            seconds = _left(min(deadline, patience_ends))
            with suppress(TimeoutError):
                return self._channel.receive(seconds)

    def end(self) -> int:
        if self._status is None:
            self._status = self._worker.reap(self.pid)
            self._channel.close()
        return self._status


class Workers:
    """The workers of one run."""

    def __init__(self, folder: Path, logs: Path, monitor: Monitor) -> None:
        self._folder, self._logs, self._monitor = folder, logs, monitor
        self._workers: dict[Toolchain, Worker] = {}

    def __getitem__(self, toolchain: Toolchain) -> Worker:
        if toolchain not in self._workers:
            log = self._logs / f"worker-{toolchain.name}.log"
            self._workers[toolchain] = Worker(toolchain, self._folder, log, self._monitor)
        return self._workers[toolchain]

    def start_early(self, toolchain: Toolchain, modules: Iterable[str]) -> None:
        """Make imports beside the work in hand. An error here is met again when it matters."""
        if toolchain in self._workers or not toolchain.installed:
            return
        worker = self[toolchain]

        def preload() -> None:
            with suppress(GatecastError, OSError):
                worker.preload(modules)

        threading.Thread(target=preload, daemon=True).start()

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds


def _death(status: int) -> str:
    if status >= 0:
        return f"its process exited with status {status}"
    if status == -signal.SIGKILL:
        return "its process was killed, most often for want of memory"
    return f"its process crashed with {signal.Signals(-status).name}"
