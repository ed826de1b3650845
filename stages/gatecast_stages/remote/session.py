"""The calls that a model's process answers on the other machine. Arrays travel as base64."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gatecast_stages import meters
from gatecast_stages.catalog import resolve
from gatecast_stages.messages.measurements import (
    Execution,
    Generation,
    Layer,
    Loaded,
    Pace,
    RuntimeSettings,
)
from gatecast_stages.remote.arrays import pack, unpack
from gatecast_stages.runner import Array, Runner


@dataclass(init=False)
class _Held:
    runner: Runner
    timed: list[Array]
    bytes_before: int
    load_seconds: float


_held = _Held()


def load(runner: str, path: Path, settings: RuntimeSettings) -> list[str]:
    """Gives the runtime's name, in a list since a plain text stands for arrays."""
    kind, _held.bytes_before = resolve(runner), meters.reset_peak()
    _held.load_seconds = meters.timed(lambda: setattr(_held, "runner", kind(path, settings)))
    return [_held.runner.runtime]


def cold_start(arrays: str | None = None) -> Loaded:
    seconds, _held.load_seconds = _held.load_seconds, 0
    loaded = _held.runner.cold_start(seconds, _timed(arrays))
    return loaded.model_copy(update={"peak_bytes": meters.peak_bytes() - _held.bytes_before})


def time_calls(calls: int, arrays: str | None = None) -> list[float]:
    return _held.runner.time(_timed(arrays), calls)


def profile(arrays: str | None = None) -> list[Layer]:
    return _held.runner.profile(_timed(arrays))


def execution() -> Execution:
    return _held.runner.execution()


def pace() -> Pace | None:
    return _held.runner.pace()


def generations(arrays: str, width: int) -> list[Generation]:
    """Takes samples of `width` arrays each, one after the other."""
    flat = _arrays(arrays)
    return _held.runner.generations([flat[n : n + width] for n in range(0, len(flat), width)])


def run(arrays: str) -> str:
    return _text(_held.runner.run(_arrays(arrays)))


def resume(arrays: str) -> str:
    return _text(_held.runner.resume(_arrays(arrays)))


def tensors(arrays: str) -> str:
    found = _held.runner.tensors(_arrays(arrays))
    return _text(list(found.values()), list(found))


def _timed(arrays: str | None) -> list[Array]:
    """Gives the inputs that are timed, which are sent only when they change."""
    if arrays:
        _held.timed = _arrays(arrays)
    return _held.timed


def _arrays(text: str) -> list[Array]:
    return unpack(base64.b64decode(text))


def _text(arrays: Sequence[Array], names: Sequence[str] = ()) -> str:
    return base64.b64encode(pack(arrays, names)).decode()
