"""One `ssh` process, with gatecast's agent at its far end."""

import inspect
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from gatecast.system.processes import stop
from gatecast.system.redaction import redacted
from gatecast_stages.errors import reason_of
from gatecast_stages.measuring import rounds
from gatecast_stages.remote import Ssh, agent, shelves, wire
from gatecast_stages.remote.wire import REMOTE, Caller, Fault, Reply, Wire

CONNECT_SECONDS = 60
PING_SECONDS = 15
_CHUNK_BYTES = 1 << 19
_CHUNKS_UNDER_WAY = 128
_OPTIONS = (
    "BatchMode=yes",  # A prompt, also for an unknown host key, becomes an error.
    "ServerAliveInterval=15",
    "ServerAliveCountMax=4",
    "ControlMaster=no",  # It uses a master that is open, and leaves none behind.
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
)
_OLD_PYTHON = "gatecast needs Python 3.8 or later"
_REMEDIES = {
    "Host key verification failed": "Connect once with `ssh`, and check the host's key",
    "Permission denied (": "Set up a key that needs no prompt, or add it to ssh-agent",
    "configuration option": "Correct the ssh config",
    "contains invalid characters": "Correct the destination",
    _OLD_PYTHON: "Name a newer one under `python`",
}
"""What ssh says of the failures that another try would meet again."""


class Link:
    """Every failure of it is a `Fault`."""

    def __init__(self, machine: Ssh) -> None:
        if not shutil.which("ssh"):
            raise Fault("InputError", "ssh is not on the PATH. Install an OpenSSH client")
        self._machine = machine
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                command_for(machine),
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._complaints,
                env=os.environ | {"SSH_ASKPASS_REQUIRE": "never"},
                start_new_session=True,  # Without a terminal, a jump host cannot prompt either.
            )
        self._closed = threading.Event()
        try:
            self._greet()
        except BaseException:
            self.close()
            raise
        connection: Connection[bytes, bytes] = Connection(os.dup(self._socket.fileno()))
        self.caller = Caller(Wire(connection, connection), self._why_lost)
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def ask(self, op: str, /, **arguments: Any) -> Any:
        return self.caller.ask(op, **arguments).value

    def send(self, bundle: str, files: Mapping[str, Path]) -> None:
        """Sends files under these names, without waiting for each to arrive."""
        under_way: deque[Future[Reply]] = deque()
        for name, path in files.items():
            stat = path.stat()
            about = {"bundle": bundle, "name": name, "mode": stat.st_mode & 0o100 | 0o600}
            with path.open("rb") as file:
                for offset in range(0, stat.st_size or 1, _CHUNK_BYTES):
                    chunk = file.read(_CHUNK_BYTES)
                    under_way.append(self.caller.post("write", chunk, offset=offset, **about))
                    if len(under_way) > _CHUNKS_UNDER_WAY:
                        under_way.popleft().result()
        for future in under_way:
            future.result()
        self.ask("keep", bundle=bundle)

    def close(self) -> None:
        """Closes the agent's input, on which it ends everything over there."""
        self._closed.set()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        stop(self._process, grace=2)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _greet(self) -> None:
        deadline, heard = time.monotonic() + CONNECT_SECONDS, b""
        with suppress(OSError):
            self._socket.settimeout(CONNECT_SECONDS)
            self._socket.sendall(_loader().encode())
            while time.monotonic() < deadline and (more := self._socket.recv(4096)):
                if agent.GREETING in (heard := heard[-100:] + more):
                    return self._socket.settimeout(None)
        late = time.monotonic() >= deadline
        status, said = stop(self._process, grace=0 if late else 2), self._said()
        remedy = next((text for sign, text in _REMEDIES.items() if sign in said), None)
        if status in (126, 127):
            remedy = "Install Python 3 there, or name it under `python`"
        reason = f"it did not answer in {CONNECT_SECONDS} s" if late else said
        raise Fault(
            "InputError" if remedy else REMOTE,
            f"ssh could not start Python on {self._machine.name}: {reason}. "
            + (remedy or "Check that it is up, and run again"),
        )

    def _keep_alive(self) -> None:
        """Shows the agent that this end lives, and gives up on one that no longer answers."""
        while not self._closed.wait(PING_SECONDS):
            try:
                self.caller.post("ping").result(2 * agent.SILENCE_SECONDS)
            except (Fault, TimeoutError):
                self.close()

    def _why_lost(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        return f"the connection to {self._machine.name} was lost: {self._said()}. Run again"

    def _said(self) -> str:
        descriptor = self._complaints.fileno()
        end = os.pread(descriptor, 4000, max(0, os.fstat(descriptor).st_size - 4000))
        return reason_of(redacted(end.decode(errors="replace"))).rstrip(".")


def command_for(machine: Ssh) -> list[str]:
    """Builds the command. Of the user's text, the far shell sees only the quoted Python."""
    config = ["-F", str(machine.config)] if machine.config else []
    options = [word for option in _OPTIONS for word in ("-o", option)]
    python = machine.python.removeprefix("~/")  # The command starts in the home folder.
    python = f"./{python}" if python != machine.python or python.startswith("-") else python
    start = shlex.join([python, "-I", "-S", "-c", "exec(input())"])
    return ["ssh", "-T", "-a", "-x", *config, *options, "--", machine.host, start]


def _loader() -> str:
    """Gives one line of Python that runs the agent from memory."""
    sources = [(m.__name__, inspect.getsource(m)) for m in (rounds, wire, shelves, agent)]
    code = (
        "import sys, types\n"
        f"sys.version_info >= (3, 8) or sys.exit({_OLD_PYTHON!r})\n"
        f"for name, source in {sources!r}:\n"
        "    sys.modules[name] = types.ModuleType(name)\n"
        "    exec(compile(source, name, 'exec'), vars(sys.modules[name]))\n"
        "sys.modules[name].main()"
    )
    return f"exec({code!a})\n"
