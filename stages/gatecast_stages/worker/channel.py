"""JSON messages over a private socket. A worker's stdout belongs to the converters."""

import json
import os
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

from pydantic_core import to_json


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._connection: Connection[bytes, bytes] = Connection(descriptor)

    def send(self, **message: object) -> None:
        self._connection.send_bytes(to_json(message))

    def receive(self, seconds: float | None = None) -> dict[str, Any]:
        """Waits for a message. Raises `TimeoutError` after `seconds`, and `EOFError` at the end."""
        if not self._connection.poll(seconds):
            raise TimeoutError
        try:
            message: dict[str, Any] = json.loads(self._connection.recv_bytes())
        except OSError as error:
            raise EOFError from error
        return message

    @property
    def has_news(self) -> bool:
        """Whether a message is waiting, or the other end is gone."""
        return self._connection.poll()

    def send_descriptor(self, descriptor: int) -> None:
        reduction.send_handle(self._connection, descriptor, destination_pid=0)  # Unused on Unix.

    def receive_descriptor(self) -> int:
        return int(reduction.recv_handle(self._connection))

    def close(self) -> None:
        self._connection.close()
