"""Calls a metric or a decoder of the user's, and notes which outputs it asks for."""

from collections.abc import Mapping
from typing import Any

from gatecast_stages.errors import InputError
from gatecast_stages.runner import Array
from gatecast_stages.user_code.loading import load_function


class OwnFunction:
    def __init__(self, reference: str, usage: str) -> None:
        self._reference, self._usage = reference, usage
        self._function = load_function(reference)
        self.outputs_read: set[str] = set()
        """Those that it has taken by name, or a model's only one."""

    def __call__(self, outputs: Mapping[str, Array], *others: Any) -> Any:
        read = self.outputs_read
        read.update(outputs if len(outputs) == 1 else ())

        class Noted(dict[str, Array]):
            def __getitem__(self, name: str) -> Array:
                read.add(name)
                return super().__getitem__(name)

        try:
            return self._function(Noted({n: a.copy() for n, a in outputs.items()}), *others)
        except Exception as error:
            raise InputError(
                f"{self._reference} raised {type(error).__name__}: {error}. "
                f"It is called as {self._usage}"
            ) from None
