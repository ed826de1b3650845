"""The calls that a measuring worker answers. It holds one model for its whole life."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from gatecast_stages.artifact import Artifact
from gatecast_stages.catalog import resolve
from gatecast_stages.encoding import decode, encode
from gatecast_stages.fidelity import write_outputs
from gatecast_stages.measurements import Execution, Loaded, RuntimeSettings
from gatecast_stages.parallel import map_with_runners
from gatecast_stages.runner import Array, Runner
from gatecast_stages.samples.feed import Feed
from gatecast_stages.samples.stream import Entry, Samples
from gatecast_stages.worker import report_progress


@dataclass
class _Held:
    model: Artifact
    runner: Runner
    inputs: list[Array] = field(default_factory=list)


_held: _Held


def load(runner: str, model: Artifact, settings: RuntimeSettings) -> Loaded:
    global _held
    runner_type = resolve(runner)
    start = time.perf_counter()
    _held = _Held(model, runner_type(model.path, settings))
    return Loaded(runtime=_held.runner.runtime, seconds=time.perf_counter() - start)


def choose_inputs(feed: Feed, dims: dict[str, int]) -> None:
    """Set what `time_calls` runs on: a real sample, stretched to these free dimensions."""
    _held.inputs = encode(Samples(feed).sized(dims).load(), _held.model.signature.inputs)


def time_calls(calls: int) -> list[float]:
    return _held.runner.time(_held.inputs, calls)


def execution() -> Execution:
    return _held.runner.execution()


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
