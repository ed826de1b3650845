"""The stages that may let a model compute in bfloat16, where that is right and faster."""

import math
from bisect import bisect_left
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import count

from gatecast_stages.errors import CrashedError, InputError
from gatecast_stages.graph import WEIGHTED
from gatecast_stages.inference.encoding import encode
from gatecast_stages.inference.opening import open_runner
from gatecast_stages.inference.player import Player
from gatecast_stages.inference.racing import MOST_ROUNDS, time_ratio
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.metrics.judges import Judge, Judging, Standard, first_of
from gatecast_stages.metrics.kinds import all_kinds
from gatecast_stages.openvino.graph import graph_of
from gatecast_stages.openvino.model import (
    PRECISION,
    Model,
    deliver,
    has_bfloat16,
    in_precision,
    read,
    write,
)
from gatecast_stages.openvino.options import OpenVinoQuantizeOptions
from gatecast_stages.openvino.runner import OpenVinoRunner
from gatecast_stages.options.outputs import OutputBudgets
from gatecast_stages.options.precision import Compute, PrecisionOptions
from gatecast_stages.quantization import stage
from gatecast_stages.runner import Array, Runner
from gatecast_stages.samples.stream import Entry, Samples
from gatecast_stages.stage import Job, Product

_SAMPLES, _MAX_BYTES = 48, 1 << 28
_FASTER = 0.95
_AIM = 0.5
"""The share of the gate's budget for noise that may be used, since the gate has other samples."""
_NO_WORSE = 1.1
"""Any change to an int8 model rounds it anew, which moves its noise by about this much."""
_MAX_CUTS = 15
"""So that finding both ends of a run loads the model eight times at most."""


def run(job: Job[PrecisionOptions]) -> Product:
    """The `precision` stage."""
    options, halved = job.options, job.model.settings.get(PRECISION) == "bf16"
    compute = _possible(job)
    if options.compute != "auto" and halved != (compute == "bfloat16"):
        deliver(in_precision(read(job.model.path), compute), job.destination)
        return Product()
    if halved or compute != "auto" or options.within is None or not (job.feed and job.feed.path):
        return Product(unchanged=True)
    trials = _Trials(job, options.within, read(job.model.path))
    if (kept := trials.float32_ops()) is None:
        return Product(unchanged=True)
    write(in_precision(trials.model, "bfloat16", kept), job.destination)
    return Product(facts={"float32_ops": len(kept)})


def quantize(job: Job[OpenVinoQuantizeOptions]) -> Product:
    """The `quantize` stage, after which the ops that stayed float are tried in bfloat16."""
    if "FakeQuantize" in job.model.ops:
        return Product(unchanged=True, facts={"kept_ranges": True})
    draft, compute = job.scratch / "draft" / job.destination.name, _possible(job)
    draft.parent.mkdir()
    product = stage.run(replace(job, destination=draft))  # type: ignore[arg-type]
    model = in_precision(read(draft), "float32")
    if compute == "auto":
        trials = _Trials(job, job.options.recover or OutputBudgets(), model)
        compute = "float32"
        with suppress(CrashedError), job.trying("bfloat16"):
            compute = "bfloat16" if trials.is_harmless() else compute
    write(in_precision(model, compute), job.destination)
    return product


def _possible(job: Job[PrecisionOptions] | Job[OpenVinoQuantizeOptions]) -> Compute:
    """Rules out bfloat16 where the model would be judged in float32, and so would always pass."""
    compute, is_placed = job.options.compute, job.place and job.place.settings.options
    if has_bfloat16() or (compute == "bfloat16" and is_placed):
        return compute
    if compute == "bfloat16":
        raise InputError(
            "this CPU has no bfloat16, so it cannot show what that loses. Remove `compute`, or "
            "measure on a CPU that has it"
        )
    return "float32"


class _Trials:
    """Tries a model in bfloat16 against the stage's input, on samples that the gate never sees."""

    def __init__(
        self,
        job: Job[PrecisionOptions] | Job[OpenVinoQuantizeOptions],
        budgets: OutputBudgets,
        model: Model,
    ) -> None:
        assert job.feed
        self.model, self._job, self._feed = model, job, job.feed
        self._standard = Standard(job.model, job.feed, budgets, all_kinds())
        samples = Samples(job.feed)
        choose = samples.frames_for_search if job.feed.streams else samples.for_search
        self._entries = choose(_SAMPLES)
        self._numbers = count()
        self._float32 = self._open(model)

    def is_harmless(self) -> bool:
        """Whether bfloat16 is faster, and adds nothing that matters to the model's own noise."""
        halved = self._halved(())
        if self._ratio(halved) > _FASTER:
            return False
        noise = self._noise(halved)
        return noise <= _AIM / 2 or noise <= _NO_WORSE * self._noise(self._float32)

    def float32_ops(self) -> set[str] | None:
        """Finds a short run of ops to keep in float32, so that the rest is right and faster.

        It is empty where bfloat16 is right as it is, and None where no run helps.
        """
        if self._ratio(halved := self._halved(())) > _FASTER:
            return None
        if self._noise(halved) <= _AIM:
            return set()
        ops = graph_of(self.model, {}).ops
        cuts = [0, *(place for place, op in enumerate(ops) if place and op.kind in WEIGHTED)]
        cuts = [*cuts[:: -(-len(cuts) // _MAX_CUTS)], len(ops)]

        def run(start: int, end: int) -> set[str]:
            return {op.name for op in ops[cuts[start] : cuts[end]]}

        def is_right(start: int, end: int) -> bool:
            return self._noise(self._halved(run(start, end))) <= _AIM

        end = bisect_left(range(len(cuts)), True, lo=1, key=lambda end: is_right(0, end))
        if end == len(cuts):
            return None
        start = bisect_left(range(end), True, lo=1, key=lambda start: not is_right(start, end)) - 1
        return run(start, end) if self._ratio(self._halved(run(start, end))) <= _FASTER else None

    def _halved(self, but: Collection[str]) -> OpenVinoRunner:
        return self._open(in_precision(self.model, "bfloat16", but))

    def _open(self, model: Model) -> OpenVinoRunner:
        write(model, path := self._job.scratch / f"trial-{next(self._numbers)}.xml")
        return OpenVinoRunner(path, RuntimeSettings())

    def _ratio(self, halved: OpenVinoRunner) -> float:
        inputs = encode(Samples(self._feed).sized({}).load(), self._job.model.signature.inputs)
        one, other = self._placed(halved), self._placed(self._float32)
        return time_ratio((one, inputs), (other, inputs), MOST_ROUNDS)

    def _placed(self, runner: OpenVinoRunner) -> Runner:
        """Gives the same model in the runtime that the gate will time it in."""
        if not ((place := self._job.place) and place.settings.options):
            return runner
        return open_runner(place, runner.path)

    def _noise(self, runner: Runner) -> float:
        """The worst output's noise, where 1 is the gate's budget."""
        cases, judges = self._expected
        judging, player = Judging(judges), Player(runner, self._job.model.signature, self._feed)
        for (_, expected), call in zip(cases, player.play(e for e, _ in cases), strict=True):
            judging.add(expected, call.outputs)
            if not judging.is_sound:
                return math.inf
        return max(output.noise for output in judging.result())

    @cached_property
    def _expected(self) -> tuple[list[tuple[Entry, list[Array]]], list[Judge]]:
        """The samples with the input model's outputs, and the judges that those call for."""
        runner = self._open(in_precision(read(self._job.model.path), "float32"))
        player = Player(runner, self._job.model.signature, self._feed)
        cases = player.record(self._entries, _MAX_BYTES)
        return cases, self._standard.judges(first_of([expected for _, expected in cases]))
