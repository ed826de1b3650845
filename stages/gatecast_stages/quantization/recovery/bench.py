"""Writes a search's candidates, and measures each thing about them once."""

import math
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gatecast_stages.artifact import Signature
from gatecast_stages.graph import Quantized
from gatecast_stages.inference.encoding import encode
from gatecast_stages.inference.opening import open_runner, own_place
from gatecast_stages.inference.racing import time_ratio
from gatecast_stages.messages.measurements import Layer, Place
from gatecast_stages.options.quantize import QuantizeOptions, Remedies
from gatecast_stages.quantization.recovery.blocks import Block
from gatecast_stages.quantization.recovery.judge import Judge
from gatecast_stages.runner import Array, Runner
from gatecast_stages.samples.stream import Samples
from gatecast_stages.stage import Job


class _Made(NamedTuple):
    path: Path
    quantized: Quantized
    ends: Signature


class ModelBench:
    def __init__(
        self,
        job: Job[QuantizeOptions],
        blocks: Sequence[Block],
        write: Callable[[Remedies, Path], Quantized],
        signature_of: Callable[[Quantized], Signature],
        judge: Judge | None = None,
        noise: Callable[[Remedies], Mapping[str, float]] = lambda _: {},
    ) -> None:
        """`noise` predicts each op's. Without a judge, every model counts as right."""
        self._job, self._blocks, self._write, self._signature_of = job, blocks, write, signature_of
        self._judge, self._noise = judge, noise
        self._own = own_place(job.model)
        self._place = job.place if job.place and job.place.settings.options else self._own
        self._made: dict[Remedies, _Made] = {}
        self._broken: dict[Remedies, Exception] = {}
        self._ratios: dict[Remedies, float] = {}
        self._losses: dict[tuple[Remedies, int], float] = {}
        self._opened: tuple[Remedies, Place, Runner] | None = None

    def loss(self, remedies: Remedies, roughly: bool) -> float:
        if not (judge := self._judge):
            return 0
        if (key := (remedies, count := judge.count(roughly))) not in self._losses:
            ends = self._model(remedies).ends
            self._losses[key] = self._measured(
                remedies, self._own, lambda runner: judge.loss(runner, ends, count)
            )
        return self._losses[key]

    def ratio(self, remedies: Remedies) -> float:
        """Other ranges take the same time, so they are not timed again."""
        key = remedies.model_copy(update={"clipping": 1})
        if self._ratios.get(key, math.inf) == math.inf:
            inputs = self._inputs(self._model(remedies).ends)
            self._ratios[key] = self._measured(
                remedies, self._place, lambda runner: self._timed(runner, inputs)
            )
        return math.inf if remedies in self._broken else self._ratios[key]

    def float_ratio(self) -> float:
        """Gives the time of the stage's input, which rewrites for int8's sake may have slowed."""
        inputs = self._inputs(self._job.model.signature)
        return self._timed(self._float, inputs) if "baseline" in self._job.sides else 1

    def size(self, remedies: Remedies) -> int:
        return sum(file.stat().st_size for file in self._model(remedies).path.parent.iterdir())

    def profile(self, remedies: Remedies | None) -> list[float]:
        ends = self._model(remedies).ends if remedies else self._job.model.signature
        try:
            with self._job.trying(f"the profile of {remedies!r}"):
                runner = self._runner(remedies, self._place) if remedies else self._float
                return _by_block(runner.profile(self._inputs(ends)), self._blocks)
        except Exception:  # A runtime that cannot say must not cost the user the build.
            return []

    def noise(self, remedies: Remedies) -> list[float]:
        noise = self._noise(remedies)
        return [sum(noise.get(name, 0) for name in block.ops) for block in self._blocks]

    def dynamic_blocks(self, remedies: Remedies) -> list[int]:
        names = {op.name for op in self._model(remedies).quantized.dynamic_ops}
        return [n for n, block in enumerate(self._blocks) if not names.isdisjoint(block.ops)]

    def deliver(self, remedies: Remedies) -> Quantized:
        """Makes a candidate the stage's output, or raises the error that it met."""
        if remedies in self._broken:
            raise self._broken[remedies]
        made = self._model(remedies)
        shutil.copytree(made.path.parent, self._job.destination.parent, dirs_exist_ok=True)
        return made.quantized

    def _model(self, remedies: Remedies) -> _Made:
        if remedies not in self._made:
            path = Path(tempfile.mkdtemp(dir=self._job.scratch), self._job.destination.name)
            quantized = self._write(remedies, path)
            self._made[remedies] = _Made(path, quantized, self._signature_of(quantized))
            self._job.progress(len(self._made), None)
        return self._made[remedies]

    def _measured(self, remedies: Remedies, place: Place, take: Callable[[Runner], float]) -> float:
        try:
            with self._job.trying(remedies.model_dump_json()):
                return take(self._runner(remedies, place))
        except Exception as error:  # The runtimes' errors have no narrower base in common.
            self._broken[remedies] = error.with_traceback(None)
            return math.inf

    def _runner(self, remedies: Remedies, place: Place) -> Runner:
        """Keeps one candidate loaded at a time."""
        if not self._opened or self._opened[:2] != (remedies, place):
            self._opened, made = None, self._model(remedies)
            self._opened = remedies, place, open_runner(place, made.path, made.ends)
        return self._opened[2]

    def _timed(self, runner: Runner, inputs: list[Array]) -> float:
        baseline = self._baseline, self._inputs(self._job.model.signature)
        return time_ratio((runner, inputs), baseline)

    def _inputs(self, ends: Signature) -> list[Array]:
        return encode(self._sample, ends.inputs)

    @cached_property
    def _sample(self) -> list[Array]:
        """The one that the gate times first."""
        feed = self._job.feed
        assert feed
        return Samples(feed).sized(next(iter(feed.survey.sizes), {})).load()

    @cached_property
    def _baseline(self) -> Runner:
        """The model that the gate compares with."""
        model, folder = self._job.model, self._job.sides.get("baseline")
        return (
            open_runner(self._place, folder / model.path.name, model.signature)
            if folder
            else self._float
        )

    @cached_property
    def _float(self) -> Runner:
        if self._judge and self._place is self._own:
            return self._judge.float_runner
        return open_runner(self._place, self._job.model.path, self._job.model.signature)


def _by_block(layers: Sequence[Layer], blocks: Sequence[Block]) -> list[float]:
    """Sums a profile by block. What the runtime has added counts towards the block before it.

    It gives nothing where most blocks are not in the profile, as when they lie in a branch.
    """
    places = {name: n for n, block in enumerate(blocks) for name in block.ops}
    known = [places[layer.name] for layer in layers if layer.name in places]
    if 2 * len(set(known)) <= len(blocks):
        return []
    times, place = [0.0] * len(blocks), known[0]
    for layer in layers:
        times[place := places.get(layer.name, place)] += layer.ms
    return times
