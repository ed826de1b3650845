"""Another machine, as one run sees it. Workers here reach it through a private socket."""

import mmap
import shutil
import socket
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from gatecast.system.errors import HaltingError, error_named
from gatecast.system.hashing import digest_of, files_in
from gatecast.system.platforms import Platform
from gatecast.workers.ssh.link import Link
from gatecast.workers.ssh.outfit import FarRuntime, Files, Outfitter, named
from gatecast_stages import cpuinfo
from gatecast_stages.errors import InputError
from gatecast_stages.measuring.rounds import Turn
from gatecast_stages.remote import Ssh
from gatecast_stages.remote.wire import Fault, Reply, Wire, serve

_LONGEST_FOLDER = 70
"""The whole path of a Unix socket has to fit in about 100 bytes."""


class Host:
    """It connects on first use, and again before the next gate if the connection was lost."""

    def __init__(self, ssh: Ssh, scratch: Callable[[], Path], note: Callable[[str], None]) -> None:
        self._ssh, self._scratch, self._note = ssh, scratch, note
        self._lock, self._exits = threading.RLock(), ExitStack()
        self._far: Outfitter | None = None
        self._facts: dict[str, Any] = {}
        self._started: dict[str, FarRuntime] = {}
        self._door: str | None = None

    def fingerprint(self) -> str:
        self._connect()
        facts = dict(self._facts)
        del facts["root"]
        return digest_of(cpuinfo.traits(facts.pop("cpuinfo")), facts)

    @property
    def description(self) -> str:
        """Names the machine and its processor, once it has been reached."""
        facts = self._facts
        cpu = facts["board"] or cpuinfo.name(facts["cpuinfo"]) or facts["architecture"]
        return f"{self._ssh.name} ({cpu}), over SSH"

    def ready(self, runtime: FarRuntime, model: Path | None = None) -> dict[str, str]:
        """Starts a runtime and sends a model ahead. Gives what an `SshRunner` has to be told."""
        with self._lock, _as_errors():
            far = self._connect()
            if runtime.key not in self._started:
                far.start(runtime)
                self._started[runtime.key] = runtime
            if model:
                far.send("models", model_files(model))
            self._door = self._door or self._open_door()
        return {"socket": self._door, "runtime": runtime.key}

    def rounds(
        self,
        handles: Sequence[str],
        patience: Sequence[float],
        one_core: bool,
        calls: Sequence[int],
    ) -> Iterator[Turn]:
        """Yields alternating rounds, which run over there a batch at a time. A model's own failure
        is a `Fault` that names its handle."""
        assert self._far
        asked = {"handles": handles, "calls": calls, "patience": patience, "one_core": one_core}
        while True:
            with _as_errors(but_a_models=True):
                batch = self._far.link.ask("rounds", **asked)
            yield from (Turn(*turn) for turn in batch)

    def check_connected(self) -> None:
        """Raises if the connection was lost, which a search takes for its candidates' fault."""
        if self._far and (why := self._far.link.caller.lost):
            raise HaltingError(f"gate.runtime.ssh: {why}")

    def close(self) -> None:
        self._exits.close()

    def _connect(self) -> Outfitter:
        with self._lock, _as_errors():
            if not self._far or self._far.link.caller.lost:
                link, name = Link(self._ssh), self._ssh.name
                self._exits.callback(link.close)
                facts = self._facts = link.ask("settle", folder=self._ssh.folder)
                platform = Platform(facts["system"], facts["architecture"], facts["release"])
                if facts["bits"] != 64 or not platform.has_wheels:
                    raise InputError(
                        f"gate.runtime.ssh: {name} runs {facts['bits']}-bit {platform}, for which "
                        "the runtimes have no packages. It needs 64-bit Linux or macOS"
                    )
                self._started = {}
                self._far = Outfitter(
                    link, name, platform, facts["root"], self._scratch(), self._note
                )
            return self._far

    def _open_door(self) -> str:
        short = len(tempfile.gettempdir().encode()) < _LONGEST_FOLDER
        folder = tempfile.mkdtemp(prefix="gatecast-", dir=None if short else "/tmp")
        self._exits.callback(shutil.rmtree, folder, ignore_errors=True)
        door = self._exits.enter_context(socket.socket(socket.AF_UNIX))
        door.bind(path := f"{folder}/ssh")
        door.listen()
        self._exits.callback(_stop_accepting, door)

        def accept() -> None:
            with suppress(OSError):
                while True:
                    guest: Connection[bytes, bytes] = Connection(door.accept()[0].detach())
                    threading.Thread(target=self._attend, args=(guest,), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return path

    def _attend(self, guest: "Connection[bytes, bytes]") -> None:
        """Passes on one runner's calls, and ends its process over there once it has gone."""
        assert self._far
        far, handle, gone = self._far, uuid.uuid4().hex, threading.Event()

        def answer(op: str, payload: bytes, arguments: dict[str, Any]) -> Reply:
            if op == "call":
                return far.link.caller.ask(op, payload, handle=handle, **arguments)
            path, runner = Path(arguments.pop("path")), self._started[arguments["runtime"]].runner
            bundle = far.send("models", model_files(path))
            where = {"bundle": bundle, "path": f"{far.root}/{bundle}/{path.name}"}
            if gone.is_set():
                return Reply()
            return Reply(
                [handle, *far.link.ask(op, handle=handle, runner=runner, **where, **arguments)]
            )

        serve(Wire(guest, guest), answer)
        gone.set()
        far.link.caller.post("close", handle=handle)


def model_files(model: Path) -> Files:
    """Lists a model's files: those in it, those named after it, and those that it names."""
    if model.is_dir():
        return named(files_in(model), model.parent)
    beside = named(files_in(model.parent), model.parent)
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return {
            name: path
            for name, path in beside.items()
            if path == model
            or name.startswith(f"{model.stem}.")
            or (path.suffix != model.suffix and content.find(name.encode()) >= 0)
        }


def _stop_accepting(door: socket.socket) -> None:
    with suppress(OSError):
        door.shutdown(socket.SHUT_RDWR)


@contextmanager
def _as_errors(but_a_models: bool = False) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        if but_a_models and fault.culprit:
            raise
        raise error_named(fault.kind)(f"gate.runtime.ssh: {fault}") from None
