"""The process that ssh starts on the other machine, where it stands in for the orchestrator.

It takes in files, starts an ordinary worker for each runtime, and has that fork a child for each
model. All of them end when the connection closes, or falls silent.
"""

from __future__ import annotations

import base64
import fcntl
import json
import os
import platform
import random
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from multiprocessing import reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from gatecast_stages.measuring.rounds import Turn, alternate
from gatecast_stages.remote.shelves import Shelves
from gatecast_stages.remote.wire import REMOTE, Fault, Reply, Wire, serve

GREETING = b"gatecast is listening\n"
"""Ends what a login script may have printed."""
SILENCE_SECONDS = 90
"""A link that is cut closes nothing, so one that has been silent this long counts as lost."""
BATCH_ROUNDS = 12
BATCH_SECONDS = (0.25, 1.5)
"""A batch is about what a clear verdict takes. A slow model gets fewer rounds in one."""
_SESSION = "gatecast_stages.remote.session"


def _exchange(
    channel: Connection[bytes, bytes], *descriptors: int, seconds: float | None = None, **ask: Any
) -> Any:
    channel.send_bytes(json.dumps(ask).encode())
    for descriptor in descriptors:
        reduction.send_handle(channel, descriptor, 0)
    if not channel.poll(seconds):
        raise TimeoutError
    return json.loads(channel.recv_bytes())


class Worker:
    """Speaks to a `gatecast_stages.worker.server`."""

    def __init__(self, command: list[str], environment: dict[str, str], scratch: Path) -> None:
        ours, theirs = socket.socketpair()
        self._log, self._lock = scratch / "worker.log", threading.Lock()
        with theirs, self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [word.replace("{descriptor}", str(theirs.fileno())) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=scratch,
                env=environment,
                pass_fds=[theirs.fileno()],
            )
        self._channel: Connection[bytes, bytes] = Connection(ours.detach())

    def ask(self, *descriptors: int, **request: Any) -> Any:
        try:
            with self._lock:
                return _exchange(self._channel, *descriptors, **request)
        except (EOFError, OSError):
            last = " ".join(self._log.read_text(errors="replace").splitlines()[-3:])
            status = self.process.wait()
            raise Fault(REMOTE, f"the worker over there ended with {status}. {last}") from None

    def fork(self) -> tuple[int, Connection[bytes, bytes]]:
        ours, theirs = socket.socketpair()
        with theirs, open(os.devnull) as no_lifeline:
            pid = self.ask(theirs.fileno(), no_lifeline.fileno(), fork=str(self._log))["pid"]
        return pid, Connection(ours.detach())


class Model:
    """One model in its process."""

    def __init__(self, handle: str, bundle: str, worker: Worker) -> None:
        self.bundle, self._handle, self._worker = bundle, handle, worker
        self.pid, self._channel = worker.fork()
        self._lock = threading.Lock()

    def call(self, function: str, seconds: float | None = None, /, **arguments: Any) -> Any:
        try:
            with self._lock:
                reply = _exchange(
                    self._channel, seconds=seconds, call=function, arguments=arguments
                )
        except TimeoutError:
            self.end()
            text = f"it was stopped after {seconds:.3g} s"
            raise Fault("TimeLimitError", text, self._handle) from None
        except (EOFError, OSError):
            if (status := self.end()) == -signal.SIGKILL:
                text = "its process over there was killed, most often for want of memory"
                raise Fault(REMOTE, text) from None
            how = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise Fault("StageError", f"its process there ended: {how}", self._handle) from None
        if "no_room" in reply:
            raise Fault(REMOTE, f"it could not write over there: {reply['no_room']}")
        if "error" in reply:
            raise Fault(reply["kind"], reply["error"], self._handle)
        return reply["result"]

    def time(self, seconds: float, calls: int) -> list[float]:
        return list(self.call(f"{_SESSION}:time_calls", seconds, calls=calls))

    def pin(self, cores: list[int]) -> None:
        self.call("gatecast_stages.meters:pin", cores=cores)

    def end(self) -> int:
        return int(self._worker.ask(end=self.pid)["status"])


class Agent:
    """Each public method is a request. `payload` and a `Reply` carry bytes."""

    _shelves: Shelves

    def __init__(self) -> None:
        self._workers: dict[str, Worker] = {}
        self._models: dict[str, Model] = {}

    def answer(self, op: str, payload: bytes, arguments: dict[str, Any]) -> Reply:
        signal.alarm(SILENCE_SECONDS)
        found = getattr(self, op)(**arguments, **({"payload": payload} if payload else {}))
        return found if isinstance(found, Reply) else Reply(found)

    def settle(self, folder: str) -> dict[str, Any]:
        """Opens the folder, and describes the machine."""
        try:
            self._shelves = Shelves((Path.home() / os.path.expanduser(folder)).absolute())
        except OSError as error:
            text = f"{error.filename} cannot be written there: {error.strerror}. Set another folder"
            raise Fault("InputError", text) from None
        return {
            "root": str(self._shelves.root),
            "system": platform.system(),
            "architecture": platform.machine(),
            "bits": sys.maxsize.bit_length() + 1,
            "release": platform.mac_ver()[0] or platform.libc_ver()[1],
            "cores": os.cpu_count(),
            "cpuinfo": _text_of("/proc/cpuinfo"),
            "board": _text_of("/proc/device-tree/model") or _apple_chip(),
        }

    def ping(self) -> None:
        """Breaks the silence."""

    def find_python(self, versions: list[str]) -> tuple[str, str] | None:
        """Gives the version and the path of a Python that fits: this one, or one on the PATH."""
        if (own := ".".join(platform.python_version_tuple()[:2])) in versions:
            return own, sys.executable
        for version in reversed(versions):
            path = shutil.which(f"python{version}")
            if path and not subprocess.run([path, "-V"], capture_output=True).returncode:
                return version, path
        return None

    def has(self, bundle: str) -> bool:
        return self._shelves.has(bundle)

    def write(self, bundle: str, name: str, offset: int, mode: int, payload: bytes = b"") -> None:
        self._shelves.write(bundle, name, offset, mode, payload)

    def keep(self, bundle: str) -> None:
        self._shelves.keep(bundle)
        self._shelves.prune([bundle, *(model.bundle for model in list(self._models.values()))])

    def start(
        self, runtime: str, command: list[str], variables: dict[str, str], modules: list[str]
    ) -> None:
        """Starts a runtime's worker, whose caches and temporary files stay in the folder too."""
        scratch = self._shelves.scratch
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        own = dict.fromkeys(("TMPDIR", "HOME", "XDG_CACHE_HOME"), str(scratch))
        self._workers[runtime] = Worker(command, {**inherited, **variables, **own}, scratch)
        self._workers[runtime].ask(preload=modules)

    def open(self, handle: str, runtime: str, bundle: str, **arguments: Any) -> Any:
        self._models[handle] = Model(handle, bundle, self._workers[runtime])
        return self._models[handle].call(f"{_SESSION}:load", **arguments)

    def call(self, handle: str, function: str, payload: bytes = b"", **arguments: Any) -> Any:
        if payload:
            arguments["arrays"] = base64.b64encode(payload).decode()
        found = self._model(handle).call(f"{_SESSION}:{function}", **arguments)
        return Reply(payload=base64.b64decode(found)) if isinstance(found, str) else found

    def close(self, handle: str) -> None:
        if model := self._models.pop(handle, None):
            model.end()

    def rounds(
        self, handles: list[str], calls: list[int], patience: list[float], one_core: bool
    ) -> list[Turn]:
        """Runs a batch of alternating rounds, while no other gate on this machine does."""
        models = [self._model(handle) for handle in handles]
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        pinned = models if one_core and cores else []
        turns: list[Turn] = []
        with (self._shelves.root / "timing.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for model in pinned:
                model.pin([random.Random(handles[0]).choice(_strongest(cores))])
            timers = [partial(models[side].time, patience[side]) for side in (0, 1)]
            for turn in alternate(timers, calls):
                turns.append(turn)
                enough = BATCH_SECONDS[len(turns) < BATCH_ROUNDS]
                if len(turns) % 2 == 0 and sum(one.seconds for one in turns) > enough:
                    break
        for model in pinned:
            model.pin(cores)
        return turns

    def leave(self, *_: object) -> None:
        """Ends every process. A worker takes its children along too, should this one be killed."""
        for model in list(self._models.values()):
            with suppress(OSError):
                os.killpg(model.pid, signal.SIGKILL)
        for worker in list(self._workers.values()):
            worker.process.kill()
            worker.process.wait()
        if hasattr(self, "_shelves"):
            self._shelves.close()
        os._exit(0)

    def _model(self, handle: str) -> Model:
        if handle not in self._models:
            raise Fault(REMOTE, "the connection was lost, and the model with it. Run again")
        return self._models[handle]


def _strongest(cores: list[int]) -> list[int]:
    """Leaves out the little cores of an Arm chip, on which a busy thread would not stay."""
    files = (f"/sys/devices/system/cpu/cpu{core}/cpu_capacity" for core in cores)
    capacities = [int(_text_of(file) or 0) for file in files]
    return [core for place, core in enumerate(cores) if capacities[place] == max(capacities)]


def _text_of(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip("\0\n")
    except OSError:
        return ""


def _apple_chip() -> str:
    if platform.system() != "Darwin":
        return ""
    return subprocess.getoutput("/usr/sbin/sysctl -n machdep.cpu.brand_string")


def main() -> None:
    agent, replies = Agent(), os.dup(1)
    os.dup2(2, 1)
    for ending in (signal.SIGALRM, signal.SIGHUP, signal.SIGTERM):
        signal.signal(ending, agent.leave)
    signal.alarm(SILENCE_SECONDS)
    os.write(replies, GREETING)
    serve(Wire(Connection(0), Connection(replies)), agent.answer)
    agent.leave()
