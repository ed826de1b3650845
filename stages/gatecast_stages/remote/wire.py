"""Requests and replies over one connection, of which many may be open at a time.

A message is a JSON object, a null byte, and any bytes that go with it.
"""

from __future__ import annotations

import itertools
import json
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

REMOTE = "RemoteError"


class Fault(Exception):
    """A request failed. `kind` names the error to raise, and `culprit` the model, if any."""

    def __init__(self, kind: str, text: str, culprit: str | None = None) -> None:
        super().__init__(text)
        self.kind, self.culprit = kind, culprit


class Reply(NamedTuple):
    value: Any = None
    payload: bytes = b""


class Wire:
    def __init__(self, reader: Connection[bytes, bytes], writer: Connection[bytes, bytes]) -> None:
        self._reader, self._writer, self._writing = reader, writer, threading.Lock()

    def send(self, message: dict[str, Any], payload: bytes = b"") -> None:
        """Sends a message. Whoever reads finds out if the other end has gone."""
        with self._writing, suppress(OSError):
            self._writer.send_bytes(json.dumps(message).encode() + b"\0" + payload)

    def receive(self) -> tuple[dict[str, Any], bytes]:
        message, _, payload = self._reader.recv_bytes().partition(b"\0")
        return json.loads(message), payload


class Caller:
    """The end that asks. `why` words the loss of the connection."""

    def __init__(self, wire: Wire, why: Callable[[], str]) -> None:
        self._wire, self._why, self._numbers = wire, why, itertools.count()
        self._open: dict[int, Future[Reply]] = {}
        self._lock = threading.Lock()
        self.lost: str | None = None
        threading.Thread(target=self._listen, daemon=True).start()

    def post(self, op: str, payload: bytes = b"", /, **arguments: Any) -> Future[Reply]:
        future: Future[Reply] = Future()
        with self._lock:
            if self.lost:
                future.set_exception(Fault(REMOTE, self.lost))
                return future
            number = next(self._numbers)
            self._open[number] = future
        self._wire.send({"number": number, "op": op, "arguments": arguments}, payload)
        return future

    def ask(self, op: str, payload: bytes = b"", /, **arguments: Any) -> Reply:
        return self.post(op, payload, **arguments).result()

    def _listen(self) -> None:
        with suppress(EOFError, OSError, ValueError):
            while True:
                message, payload = self._wire.receive()
                future = self._open.pop(message["number"])
                if "fault" in message:
                    future.set_exception(Fault(*message["fault"]))
                else:
                    future.set_result(Reply(message["value"], payload))
        why = self._why()
        with self._lock:
            self.lost = why
        while self._open:
            self._open.popitem()[1].set_exception(Fault(REMOTE, why))


def serve(wire: Wire, answer: Callable[[str, bytes, dict[str, Any]], Reply]) -> None:
    """Answers each request in a thread of its own, until the other end has gone."""

    def work(message: dict[str, Any], payload: bytes) -> None:
        try:
            value, payload = answer(message["op"], payload, message["arguments"])
            wire.send({"number": message["number"], "value": value}, payload)
        except Exception as error:
            fault = error if isinstance(error, Fault) else Fault(REMOTE, str(error) or repr(error))
            described = [fault.kind, str(fault), fault.culprit]
            wire.send({"number": message["number"], "fault": described})

    with suppress(EOFError, OSError):
        while True:
            threading.Thread(target=work, args=wire.receive(), daemon=True).start()
