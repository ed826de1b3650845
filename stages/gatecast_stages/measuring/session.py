"""The calls that a measuring worker answers. It holds one model for its whole life."""

import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gatecast_stages import meters
from gatecast_stages.artifact import Artifact
from gatecast_stages.catalog import resolve
from gatecast_stages.inference.encoding import decode, encode
from gatecast_stages.inference.parallel import map_with_runners
from gatecast_stages.inference.text_padding import without_padding
from gatecast_stages.measuring import repeatability
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.measurements import Execution, Layer, Loaded, RuntimeSettings
from gatecast_stages.metrics.fidelity import write_outputs
from gatecast_stages.runner import Array, Runner
from gatecast_stages.samples.stream import Entry, Samples
from gatecast_stages.worker.server import report_progress


@dataclass(init=False)
class _Held:
    model: Artifact
    inputs: list[Array]
    runner: Runner
    bytes_before: int
    pending: deque[Entry]


_held = _Held()


def choose_inputs(model: Artifact, feed: Feed, dims: dict[str, int]) -> None:
    """Set what is timed: a real sample, stretched to these free dimensions."""
    _held.model = model
    _held.inputs = encode(Samples(feed).sized(dims).load(), model.signature.inputs)


def save_inputs(destination: Path) -> None:
    np.savez(destination, *_held.inputs)


def load(runner: str, settings: RuntimeSettings) -> Loaded:
    runner_type = resolve(runner)
    _held.bytes_before = meters.reset_peak()

    def construct() -> None:
        _held.runner = runner_type(_held.model.path, settings)

    return first_call(meters.timed(construct))


def first_call(load_seconds: float = 0.0) -> Loaded:
    loaded = _held.runner.cold_start(load_seconds, _held.inputs)
    if "peak_bytes" in loaded.model_fields_set:
        return loaded
    return loaded.model_copy(update={"peak_bytes": meters.peak_bytes() - _held.bytes_before})


def time_calls(calls: int) -> list[float]:
    return _held.runner.time(_held.inputs, calls)


def check_repeatable() -> None:
    repeatability.check_repeatable(_held.model, _held.runner, _held.inputs)


def execution() -> Execution:
    return _held.runner.execution()


def profile() -> list[Layer]:
    return _held.runner.profile(_held.inputs)


def choose_samples(feed: Feed, limit: int | None, sizes: list[dict[str, int]]) -> None:
    """Set what is recorded: up to `limit` held-aside samples, or all, and then one at each size."""
    samples = Samples(feed)
    _held.pending = deque(samples if limit is None else samples.held_aside(limit))
    _held.pending += [samples.sized(dims) for dims in sizes if dims]


def record_for(seconds: float, destination: Path) -> bool:
    """Append outputs for a while, in one thread. Says whether samples are left."""
    deadline, pending = time.monotonic() + seconds, _held.pending
    with destination.open("ab") as file:
        while pending and time.monotonic() < deadline:
            entry = pending.popleft()
            write_outputs(file, _outputs(_held.runner, entry), entry.label)
    return bool(pending)


def record(destination: Path) -> None:
    """Append the outputs on all the samples that are left."""
    entries, _held.pending = _held.pending, deque()
    with destination.open("ab") as file:
        results = map_with_runners(_outputs, _held.runner, entries)
        for done, (entry, arrays) in enumerate(zip(entries, results, strict=True), 1):
            write_outputs(file, arrays, entry.label)
            report_progress(done, len(entries))


def _outputs(runner: Runner, entry: Entry) -> list[Array]:
    signature, inputs = _held.model.signature, entry.load()
    outputs = decode(runner.run(encode(inputs, signature.inputs)), signature.outputs)
    return without_padding(outputs, inputs, signature)
