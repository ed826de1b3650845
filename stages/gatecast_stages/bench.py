"""The calls that a measuring worker answers. It holds one model for its whole life."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gatecast_stages import meters
from gatecast_stages.artifact import Artifact
from gatecast_stages.catalog import resolve
from gatecast_stages.encoding import decode, encode
from gatecast_stages.fidelity import write_outputs
from gatecast_stages.measurements import Execution, Layer, Loaded, RuntimeSettings
from gatecast_stages.parallel import map_with_runners
from gatecast_stages.runner import Array, Runner
from gatecast_stages.samples.feed import Feed
from gatecast_stages.samples.stream import Entry, Samples
from gatecast_stages.worker import report_progress


@dataclass(init=False)
class _Held:
    model: Artifact
    inputs: list[Array]
    runner: Runner
    bytes_before: int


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


def execution() -> Execution:
    return _held.runner.execution()


def profile() -> list[Layer]:
    return _held.runner.profile(_held.inputs)


def record(feed: Feed, limit: int | None, sizes: list[dict[str, int]], destination: Path) -> None:
    """Save the outputs on up to `limit` held-aside samples, or on all, and then at each size."""
    samples = Samples(feed)
    entries = list(samples) if limit is None else samples.held_aside(limit)
    entries += [samples.sized(dims) for dims in sizes if dims]
    signature = _held.model.signature

    def outputs(runner: Runner, entry: Entry) -> list[Array]:
        return decode(runner.run(encode(entry.load(), signature.inputs)), signature.outputs)

    with destination.open("wb") as file:
        results = map_with_runners(outputs, _held.runner, entries)
        for done, (entry, arrays) in enumerate(zip(entries, results, strict=True), 1):
            write_outputs(file, arrays, entry.label)
            report_progress(done, len(entries))
