"""A model on another machine, reached through the orchestrator's one connection to it."""

import os
import socket
import weakref
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from gatecast_stages import errors
from gatecast_stages.messages.measurements import (
    Execution,
    Generation,
    Layer,
    Loaded,
    Pace,
    RuntimeSettings,
)
from gatecast_stages.remote.arrays import pack, unpack, unpack_named
from gatecast_stages.remote.wire import Caller, Fault, Reply, Wire
from gatecast_stages.runner import Array, Runner


class SshRunner(Runner):
    """Its process over there ends when it is dropped, or when this process ends."""

    calls_at_once = 8

    def __init__(self, path: Path, settings: RuntimeSettings) -> None:
        super().__init__(path, settings)
        options = dict(settings.options)
        door = options.pop("ssh")
        ours = socket.socket(socket.AF_UNIX)
        ours.connect(door["socket"])
        weakref.finalize(self, _hang_up, ours, os.getpid())
        connection: Connection[bytes, bytes] = Connection(os.dup(ours.fileno()))
        self._caller = Caller(Wire(connection, connection), lambda: "the run has ended")
        self._timed = b""
        theirs = settings.model_copy(update={"options": options}).model_dump(mode="json")
        opened = self._ask(
            "open", runtime=door["runtime"], path=str(path.absolute()), settings=theirs
        )
        self.handle, self._runtime = opened.value

    @property
    def runtime(self) -> str:
        return str(self._runtime)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return unpack(self._ask("call", pack(inputs), function="run").payload)

    def resume(self, inputs: Sequence[Array]) -> list[Array]:
        return unpack(self._ask("call", pack(inputs), function="resume").payload)

    def tensors(self, inputs: Sequence[Array]) -> dict[str, Array]:
        return dict(unpack_named(self._ask("call", pack(inputs), function="tensors").payload))

    def execution(self) -> Execution:
        return Execution.model_validate(self._ask("call", function="execution").value)

    def profile(self, inputs: Sequence[Array]) -> list[Layer]:
        return [Layer.model_validate(layer) for layer in self._measure("profile", inputs)]

    def time(self, inputs: Sequence[Array], calls: int) -> list[float]:
        return list(self._measure("time_calls", inputs, calls=calls))

    def cold_start(self, load_seconds: float, inputs: Sequence[Array]) -> Loaded:
        return Loaded.model_validate(self._measure("cold_start", inputs))

    def pace(self) -> Pace | None:
        found = self._ask("call", function="pace").value
        return Pace.model_validate(found) if found else None

    def generations(self, samples: Sequence[Sequence[Array]]) -> list[Generation]:
        flat, width = [x for sample in samples for x in sample], max(map(len, samples), default=1)
        found = self._ask("call", pack(flat), function="generations", width=width).value
        return [Generation.model_validate(one) for one in found]

    def _measure(self, function: str, inputs: Sequence[Array], **arguments: Any) -> Any:
        before, self._timed = self._timed, pack(inputs)
        news = b"" if self._timed == before else self._timed
        return self._ask("call", news, function=function, **arguments).value

    def _ask(self, op: str, payload: bytes = b"", **arguments: Any) -> Reply:
        try:
            return self._caller.ask(op, payload, **arguments)
        except Fault as fault:
            raise errors.named(fault.kind)(str(fault)) from None


def _hang_up(connected: socket.socket, owner: int) -> None:
    with connected, suppress(OSError):
        if os.getpid() == owner:  # A fork shares the socket, and must leave it open.
            connected.shutdown(socket.SHUT_RDWR)
