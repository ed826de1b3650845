"""One model, loaded in a disposable process of its own."""

import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import repeat, tee
from pathlib import Path
from typing import Any

from gatecast.gate.comparison import Comparison, Recording
from gatecast.measuring.placement import BENCH, Placement
from gatecast.system.errors import MachineError
from gatecast.system.hashing import digest_of
from gatecast.workers.child import Child, TimeLimitError
from gatecast.workers.toolchains import Toolchain
from gatecast.workers.workspace import Workspace
from gatecast_stages.artifact import Artifact
from gatecast_stages.errors import StageError
from gatecast_stages.measuring.rounds import Turn
from gatecast_stages.messages.examples import Examples, Legend
from gatecast_stages.messages.feed import Feed, Survey
from gatecast_stages.messages.measurements import Execution, Generation, Layer, Loaded, Pace
from gatecast_stages.messages.metrics import SCORING, metric_named
from gatecast_stages.messages.verification import Fidelity
from gatecast_stages.metrics.kinds import all_kinds
from gatecast_stages.remote.wire import Fault

SCORE = "gatecast_stages.metrics.labelled.scoring:scored"

Parts = Iterator[tuple[Path, int]]
"""Files of outputs, each with the number of samples that are left after it."""


class SubjectError(StageError):
    """A model did not load or run. Which of the two it was decides between error and rejection."""

    def __init__(self, subject: "Subject", message: str, hung: bool) -> None:
        super().__init__(message)
        self.subject, self.hung = subject, hung


class Subject(ExitStack):
    """Calls one model in its process, which ends with the `with` block."""

    def __init__(
        self, workspace: Workspace, model: Artifact, where: Placement, log: Path, seconds: float
    ) -> None:
        super().__init__()
        self.model, self.where, self.monitor = model, where, workspace.monitor
        self._workspace, self._log, self._seconds = workspace, log, seconds
        self._child: Child | None = None
        self.patience: float | None = None
        """How long the model may take over one call before it is stopped."""
        self.peak_bytes: int | None = None
        self.called_at: dict[str, int] | None = None
        """The sizes of a first call that has not returned."""

    def stop(self) -> None:
        """End its process, and wait until the memory is free."""
        if self._child:
            self._child.end()
        self.close()

    def abandon(self) -> None:
        """Kill its process, from any thread. A call in progress fails."""
        if self._child:
            self._child.abandon()

    def spawn(self) -> None:
        """Give it a fresh process. This takes the machine's lock, which no later call does."""
        self.stop()
        worker = self._workspace.workers[self.where.toolchain]
        self._child = self.enter_context(worker.child(self.where.modules, self._log))

    def load(self, threads: int, feed: Feed, dims: dict[str, int]) -> Loaded:
        """Load the model, and call it once."""
        self._call(f"{BENCH}:choose_inputs", model=self.model, feed=feed, dims=dims)
        update = {"threads": threads, "signature": self.model.signature}
        settings = self.where.reached(self.model.path).settings.model_copy(update=update)
        runner = self.where.setup.runner
        seconds = self._call(f"{BENCH}:load", self.patience, runner=runner, settings=settings)
        return self._first_call(dims, seconds)

    def resize(self, feed: Feed, dims: dict[str, int]) -> Loaded:
        self._call(f"{BENCH}:choose_inputs", model=self.model, feed=feed, dims=dims)
        return self._first_call(dims)

    def survey(self, feed: Feed) -> Survey:
        return Survey.model_validate(self._call("gatecast_stages.samples.survey:survey", feed=feed))

    def gives_values(self) -> bool:
        return bool(self._call(f"{BENCH}:gives_values"))

    def pin(self, cores: Collection[int]) -> None:
        self._call("gatecast_stages.meters:pin", cores=sorted(cores))

    def time(self, calls: int) -> list[float]:
        return list(self._call(f"{BENCH}:time_calls", self.patience, calls=calls))

    def pace(self) -> Pace | None:
        reply = self._call(f"{BENCH}:pace") if self.model.workload else None
        return Pace.model_validate(reply) if reply else None

    def generations(self, samples: int) -> list[Generation]:
        reply = self._call(f"{BENCH}:generations", samples=samples)
        return [Generation.model_validate(one) for one in reply]

    def rounds_with(self, other: "Subject", one_core: bool, calls: Sequence[int]) -> Iterator[Turn]:
        """Yields alternating rounds of both models, which the machine that holds them runs."""
        assert self.where.far
        sides = {str(side._call(f"{BENCH}:handle")): side for side in (self, other)}
        patience = [side.patience or side._seconds for side in sides.values()]
        try:
            yield from self.where.far[0].rounds(list(sides), patience, one_core, calls)
        except Fault as fault:
            hung = fault.kind == TimeLimitError.__name__
            raise SubjectError(sides[str(fault.culprit)], str(fault), hung) from None

    def execution(self) -> Execution:
        return Execution.model_validate(self._call(f"{BENCH}:execution"))

    def profile(self) -> list[Layer]:
        return [Layer.model_validate(layer) for layer in self._call(f"{BENCH}:profile")]

    def outputs(self, recording: Recording, until: Iterable[int] | None = None) -> Parts:
        """Records the outputs in parts. Each ends when it is full, or as `until` says.

        One model is a side of several gates, so outputs that fit into one part are kept.
        """
        ends: Iterator[int | None] = repeat(None) if until is None else iter(until)
        end = next(ends)
        if self.has_outputs(recording) and not end:
            yield self._outputs_file(recording), 0
            return
        self.begin_outputs(recording)
        file, left = self.end_part(end)
        yield file, left
        while left:
            file.unlink()
            left = self._record("record", destination=file, until=next(ends))
            yield file, left
        self.discard_part()

    def has_outputs(self, recording: Recording) -> bool:
        return self._outputs_file(recording).exists()

    def begin_outputs(self, recording: Recording) -> None:
        self._finished = self._outputs_file(recording)
        self._unfinished = self._finished.with_suffix(f".{uuid.uuid4().hex}")
        self._record("choose_samples", **vars(recording))

    def continue_outputs(self, seconds: float) -> bool:
        """Records for about so long, on one core. Says whether any samples are left."""
        return bool(self._record("record_for", seconds=seconds, destination=self._unfinished))

    def end_part(self, until: int | None = None) -> tuple[Path, int]:
        """Fills the first part, and keeps it if it is the only one."""
        left = self._record("record", destination=self._unfinished, until=until)
        return self._unfinished if left else self._unfinished.replace(self._finished), left

    def discard_part(self) -> None:
        self._unfinished.unlink(missing_ok=True)

    def check_repeatable(self) -> None:
        self._call(f"{BENCH}:check_repeatable")

    def compare(self, baseline: Parts, comparison: Comparison) -> Fidelity:
        """Runs this model on the samples of each of the baseline's parts, and judges it."""
        budget, recording = comparison.budget, comparison.recording
        standard = {"lossy": budget.lossy, "budgets": budget.settings.output_budgets}
        scoring = {"verify": budget.verify, "scores_only": budget.scores_only}
        self._judge("start_comparing", **self._samples_of(comparison), **standard, **scoring)
        self._pass_on("compare", baseline, recording)
        probes = sum(map(bool, recording.sizes))
        fidelity = Fidelity.model_validate(self._judge("fidelity", probes=probes))
        return self._scored(fidelity) if metric_named(fidelity.metric or "").formula else fidelity

    def examples(self, baseline: Parts, comparison: Comparison, legend: Legend) -> Examples:
        """Runs this model as `compare` does, and shows the samples that changed most."""
        stated = {"kinds": comparison.budget.settings.kinds}
        samples = self._samples_of(comparison)
        self._call(f"{BENCH}:start_picking", **samples, budgets=stated, legend=legend)
        self._pass_on("pick", baseline, comparison.recording)
        return Examples.model_validate(self._call(f"{BENCH}:examples"))

    def _samples_of(self, comparison: Comparison) -> dict[str, object]:
        """Says which samples the records are of, and what their outputs may be."""
        recording = comparison.recording
        return {
            "model": self.model.model_copy(update={"endings": comparison.endings}),
            "feed": recording.feed,
            "kinds": all_kinds(),
            "limit": recording.limit,
            "among": recording.among,
        }

    def _pass_on(self, function: str, baseline: Parts, recording: Recording) -> None:
        """Calls a function on each of the baseline's parts, with this model's for those samples."""
        theirs, ends = tee(baseline)
        own = self.outputs(recording, (left for _, left in ends))
        for (expected, _), (found, _) in zip(theirs, own, strict=True):
            self._judge(function, baseline=expected, candidate=found)

    def _scored(self, fidelity: Fidelity) -> Fidelity:
        """Adds the score of a metric that takes the whole data set."""
        workspace, metric = self._workspace, metric_named(str(fidelity.metric))
        kept = workspace.scratch / f"rows-{uuid.uuid4().hex}"
        with ExitStack() as stack:
            stack.callback(kept.unlink, missing_ok=True)
            self._judge("save_rows", destination=kept)
            toolchain = Toolchain(SCORING) if metric.needs_libraries else self.where.toolchain
            child = stack.enter_context(workspace.workers[toolchain].child([SCORE], self._log))
            reply = child.call(SCORE, self._seconds, fidelity=fidelity, kept=kept)
        return Fidelity.model_validate(reply)

    def _outputs_file(self, recording: Recording) -> Path:
        where = (self.where.identity, self.where.settings.model_dump_json())
        inputs = (recording.feed.identity, recording.limit, recording.sizes, recording.among)
        key = digest_of(self.model.identity, where, inputs)
        return self._workspace.scratch / f"outputs-{key}"

    def _record(self, function: str, **arguments: object) -> Any:
        # Each sample reports progress. Before the first, the data has to be listed and hashed.
        patience = self.patience and 3 * self.patience + 30
        return self._call(f"{BENCH}:{function}", patience, **arguments)

    def _judge(self, function: str, **arguments: object) -> Any:
        """Makes a call in which no model runs, so that its failure is no verdict on one."""
        try:
            return self._call(f"{BENCH}:{function}", **arguments)
        except SubjectError as error:
            raise StageError(
                f"both models ran, but their outputs could not be judged: {error}. If an output "
                "is taken for the wrong kind, state its own under `gate.kinds`"
            ) from None

    def _first_call(self, dims: dict[str, int], load_seconds: float = 0) -> Loaded:
        self.called_at = dims
        reply = self._call(f"{BENCH}:first_call", self.patience, load_seconds=load_seconds)
        self.called_at = None
        loaded = Loaded.model_validate(reply)
        loaded = loaded.model_copy(update={"place": loaded.place or self.where.description})
        if loaded.peak_bytes is not None:
            self.peak_bytes = max(self.peak_bytes or 0, loaded.peak_bytes)
        return loaded

    def _call(self, function: str, patience: float | None = None, /, **arguments: object) -> Any:
        assert self._child
        self._child.patience = patience
        try:
            return self._child.call(function, self._seconds, **arguments)
        except MachineError:
            raise
        except StageError as error:
            raise SubjectError(self, str(error), isinstance(error, TimeLimitError)) from None
