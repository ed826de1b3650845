"""The orchestrator's end of the workers. `gatecast_stages.worker.server` is the other."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import gatecast_stages
from gatecast.monitor import Monitor
from gatecast.system import telemetry
from gatecast.system.errors import MachineError, check_room
from gatecast.system.home import home
from gatecast.system.processes import Lifeline, cause_of_death, stop
from gatecast.system.quiet_lock import working
from gatecast.workers.child import Child
from gatecast.workers.toolchains import Toolchain
from gatecast_stages.errors import GatecastError, StageError
from gatecast_stages.plugins import package_roots, plugin_modules
from gatecast_stages.worker import TOOLCHAINS
from gatecast_stages.worker.channel import Channel

IMPORT_SECONDS = 600
_DYING = 2
"""So many killed children may be left to give back their memory while the run goes on."""

ENVIRONMENT = {
    **telemetry.OFF,
    "PYTHONHASHSEED": "0",  # Converters that walk a set would otherwise vary their output.
    "PYTHONUNBUFFERED": "1",
    "PYTHONUTF8": "1",
    "JAX_PLATFORMS": "cpu",
    "TOKENIZERS_PARALLELISM": "false",
    "OPENBLAS_NUM_THREADS": "1",  # Its idle threads spin, and we use the cores ourselves.
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",
}


class Worker:
    """One toolchain's process. It starts, and the toolchain is installed, on first use."""

    def __init__(self, toolchain: Toolchain, folder: Path, log: Path, monitor: Monitor) -> None:
        self._toolchain, self._folder, self._log, self._monitor = toolchain, folder, log, monitor
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._imported: set[str] = set()
        self._killed: list[int] = []
        self._resident: Child | None = None
        self._kept, self._its_own = ExitStack(), set[str]()
        """What ends the resident, and the imports that it was forked with."""
        self._closed = False

    def preload(self, modules: Iterable[str]) -> None:
        with working(self._monitor.note), self._lock:
            if not self._process or self._process.poll() is not None:
                self._start()
            names = dict.fromkeys(module.partition(":")[0] for module in modules)
            if new := [name for name in names if name not in self._imported]:
                self._ask(preload=new)
                self._imported.update(new)

    @contextmanager
    def child(self, modules: Iterable[str], log: Path) -> Iterator[Child]:
        self.preload(modules)
        log.parent.mkdir(parents=True, exist_ok=True)
        ours, theirs = socket.socketpair()
        with closing(Lifeline()) as lifeline, closing(Channel(ours.detach())) as channel:
            with self._lock, theirs:
                self._bury(but=_DYING)
                pid = self._ask(theirs.fileno(), lifeline.far_end, fork=log)["pid"]
                lifeline.tie(-pid)
            child = Child(self._reap, pid, channel, self._monitor, log)
            try:
                yield child
            finally:
                child.abandon()
                self._killed.append(pid)

    @contextmanager
    def resident(self, modules: Iterable[str], log: Path) -> Iterator[Child]:
        """A child that is kept for the next stage, which then finds its memory mapped already.

        Only for our own code, and for the thread that drives the run. An error ends the child.
        """
        self.preload(modules)
        with self._kept.pop_all() as lifetime:
            if not (self._resident and self._resident.is_ready and self._imported == self._its_own):
                lifetime.close()
                self._its_own = set(self._imported)
                self._resident = lifetime.enter_context(self.child(modules, log))
            self._resident.start_afresh(log, IMPORT_SECONDS)
            yield self._resident
            self._kept = lifetime.pop_all()

    def dismiss_resident(self) -> None:
        self._kept.close()

    def close(self) -> None:
        self._closed = True
        if not self._process:
            return
        try:
            self.dismiss_resident()
            if not self._lock.locked():  # An import in progress is not waited for.
                with self._lock, suppress(GatecastError, OSError):
                    self._bury(but=0)
        finally:
            stop(self._process)
            self._lifeline.close()

    def _reap(self, pid: int) -> int:
        """The exit status of a child that has been killed."""
        with self._lock, suppress(StageError):
            return int(self._ask(end=pid)["status"])
        return -signal.SIGKILL

    def _bury(self, but: int) -> None:
        while len(self._killed) > but:
            self._ask(end=self._killed.pop(0))

    def _start(self) -> None:
        self._toolchain.install(self._monitor.note)
        if self._closed:
            raise StageError("the run has ended")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        inherited[TOOLCHAINS] = str(home() / "toolchains")
        boot = Path(gatecast_stages.__file__).parent / "worker" / "boot.py"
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
                    *plugin_modules(),
                ],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._folder,
                env=_proxies() | inherited | ENVIRONMENT,
                pass_fds=[theirs.fileno(), self._lifeline.far_end],
                start_new_session=True,
            )
        self._lifeline.tie(-self._process.pid)
        self._channel = Channel(ours.detach())
        self._imported, self._killed = set(), []

    def _ask(self, *descriptors: int, **request: object) -> dict[str, Any]:
        """Asks the worker. One left with a question open is ended, or its answers would lag."""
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


class Workers:
    """The workers of one run."""

    def __init__(self, folder: Path, logs: Path, monitor: Monitor) -> None:
        self._folder, self._logs, self._monitor = folder, logs, monitor
        self._workers: dict[Toolchain, Worker] = {}

    def __getitem__(self, toolchain: Toolchain) -> Worker:
        log = self._logs / f"worker-{toolchain.name}.log"
        fresh = Worker(toolchain, self._folder, log, self._monitor)
        return self._workers.setdefault(toolchain, fresh)  # In one step, since threads ask too.

    def start_early(self, toolchain: Toolchain, modules: Sequence[str]) -> None:
        """Make imports beside the work in hand. An error here is met again when it matters."""
        if not modules or not toolchain.installed:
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
    """Gives macOS's proxies, or urllib would ask for them, which crashes a forked process."""
    if sys.platform == "darwin":
        from urllib.request import getproxies

        return {f"{kind}_proxy": url for kind, url in ({"no": "localhost"} | getproxies()).items()}
    return {}
