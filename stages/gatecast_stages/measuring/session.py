"""The calls that a measuring worker answers. It holds one model for its whole life."""

import math
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gatecast_stages import meters
from gatecast_stages.artifact import Artifact
from gatecast_stages.catalog import resolve
from gatecast_stages.inference.encoding import encode
from gatecast_stages.inference.player import Call, Player
from gatecast_stages.measuring import repeatability
from gatecast_stages.messages.examples import Examples, Legend
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.measurements import (
    Execution,
    Generation,
    Layer,
    Loaded,
    Pace,
    RuntimeSettings,
)
from gatecast_stages.messages.verification import Fidelity, VerifyOptions
from gatecast_stages.metrics.examples import Picker
from gatecast_stages.metrics.fidelity import Comparer
from gatecast_stages.metrics.judges import Standard
from gatecast_stages.metrics.kinds import OutputKind
from gatecast_stages.metrics.recordings import Record, checksum_of, read_records
from gatecast_stages.options.outputs import OutputBudgets
from gatecast_stages.runner import Array, Runner
from gatecast_stages.samples.stream import Entry, Samples
from gatecast_stages.worker.server import report_progress

PART_BYTES = 1 << 27
"""Outputs are recorded and compared in parts of about this size, so the disk holds no more."""


@dataclass(init=False)
class _Held:
    model: Artifact
    inputs: list[Array]
    runner: Runner
    bytes_before: int
    pending: deque[Entry]
    chosen: int
    feed: Feed
    player: Player
    comparer: Comparer
    picker: Picker


_held = _Held()


def choose_inputs(model: Artifact, feed: Feed, dims: dict[str, int]) -> None:
    """Set what is timed: a real sample, stretched to these free dimensions."""
    _held.model, _held.feed = model, feed
    _held.inputs = encode(Samples(feed).sized(dims).load(), model.signature.inputs)


def save_inputs(destination: Path) -> None:
    np.savez(destination, *_held.inputs)


def load(runner: str, settings: RuntimeSettings) -> float:
    """Gives the seconds that it took."""
    runner_type = resolve(runner)
    _held.bytes_before = meters.reset_peak()

    def construct() -> None:
        _held.runner = runner_type(_held.model.path, settings)

    return meters.timed(construct)


def first_call(load_seconds: float) -> Loaded:
    loaded = _held.runner.cold_start(load_seconds, _held.inputs)
    if "peak_bytes" in loaded.model_fields_set:
        return loaded
    return loaded.model_copy(update={"peak_bytes": meters.peak_bytes() - _held.bytes_before})


def gives_values() -> bool:
    """Whether the outputs mean anything. A runtime may answer a wrong size with none, or NaN."""
    return all(y.size and not np.isnan(y).any() for y in _held.runner.run(_held.inputs))


def time_calls(calls: int) -> list[float]:
    return _held.runner.time(_held.inputs, calls)


def pace() -> Pace | None:
    return _held.runner.pace()


def generations(samples: int) -> list[Generation]:
    """Generates from so many of the data's samples, or with none from the runner's own prompts."""
    entries = Samples(_held.feed).held_aside(samples) if samples else []
    return _held.runner.generations([entry.load() for entry in entries])


def handle() -> str:
    """Gives the name under which another machine holds the model."""
    return str(vars(_held.runner)["handle"])


def check_repeatable() -> None:
    repeatability.check_repeatable(_held.model, _held.runner, _held.inputs, _held.feed.state_inside)


def execution() -> Execution:
    return _held.runner.execution()


def profile() -> list[Layer]:
    return _held.runner.profile(_held.inputs)


def choose_samples(
    feed: Feed, limit: int | None, sizes: list[dict[str, int]], among: int | None = None
) -> None:
    """Set what is recorded: up to `limit` held-aside samples, or all, and then one at each size."""
    samples = Samples(feed)
    _held.pending = deque(samples.judged(limit, among))
    _held.pending += [samples.sized(dims) for dims in sizes if dims]
    _held.chosen = len(_held.pending)
    _held.player = Player(_held.runner, _held.model.signature, feed)


def record_for(seconds: float, destination: Path) -> bool:
    """Append outputs for a while, in one thread. Says whether this part has room for more."""
    deadline, pending = time.monotonic() + seconds, _held.pending
    with destination.open("ab") as file:
        while (more := bool(pending) and file.tell() < PART_BYTES) and time.monotonic() < deadline:
            _record(_held.player.call(pending.popleft())).write(file)
    return more


def record(destination: Path, until: int | None) -> int:
    """Append outputs until so many samples are left, or else until the file is a whole part.

    Gives the number of samples that are left.
    """
    pending = _held.pending
    with destination.open("ab") as file:

        def play(count: int) -> None:
            for call in _held.player.play(pending.popleft() for _ in range(count)):
                _record(call).write(file)
                report_progress(_held.chosen - len(pending), _held.chosen)

        if until is not None:
            play(len(pending) - until)
        # Many cores run far ahead of the file, so each round asks only for what is likely to fit.
        size = 0
        while until is None and pending and (start := file.tell()) < PART_BYTES:
            count = min(len(pending), math.ceil((PART_BYTES - start) / size) if size else 1)
            play(count)
            size = (file.tell() - start) // count
    return len(pending)


def start_comparing(
    model: Artifact,
    feed: Feed,
    budgets: OutputBudgets,
    kinds: list[OutputKind],
    lossy: bool,
    verify: VerifyOptions | None,
    scores_only: bool,
    limit: int | None = None,
    among: int | None = None,
) -> None:
    standard = Standard(model, feed, budgets, kinds, lossy)
    _held.comparer = Comparer(standard, verify, scores_only, Samples(feed).judged(limit, among))


def compare(baseline: Path, candidate: Path) -> None:
    _held.comparer.add(read_records(baseline), read_records(candidate))


def fidelity(probes: int) -> Fidelity:
    return _held.comparer.result(probes)


def save_rows(destination: Path) -> None:
    assert _held.comparer.keeper
    _held.comparer.keeper.save(destination)


def start_picking(
    model: Artifact,
    feed: Feed,
    budgets: OutputBudgets,
    kinds: list[OutputKind],
    legend: Legend,
    limit: int | None,
    among: int | None,
) -> None:
    entries = Samples(feed).judged(limit, among)
    _held.picker = Picker(Standard(model, feed, budgets, kinds), entries, legend)


def pick(baseline: Path, candidate: Path) -> None:
    _held.picker.add(read_records(baseline), read_records(candidate))


def examples() -> Examples:
    return _held.picker.result()


def _record(call: Call) -> Record:
    return Record(call.outputs, call.entry.label, checksum_of(call.sample))
