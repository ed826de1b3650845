"""What a run returns, and what `--json` prints."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field

from gatecast.gate.report import Check, Diagnosis, GateReport, Timing
from gatecast.system import machine
from gatecast.system.ledger import Times
from gatecast_stages.frozen import Frozen
from gatecast_stages.messages.measurements import Execution, Generation, Loaded

Status = Literal["passed", "rejected", "inconclusive", "error"]
Verdict = Literal["pass", "repaired", "fail", "inconclusive", "error"]

EXIT_STATUS: dict[Status, int] = {"error": 1, "rejected": 3, "inconclusive": 4, "passed": 0}
"""Worst first."""
BAD_INPUT = 2
STATUS_OF: dict[Verdict, Status] = {
    "pass": "passed",
    "repaired": "passed",
    "fail": "rejected",
    "inconclusive": "inconclusive",
    "error": "error",
}


class Attempt(Frozen):
    """One try of a stage during the search for repairs."""

    repairs: tuple[str, ...]
    verdict: Verdict
    ratio: float | None
    size_bytes: int | None
    cause: str | None
    failed_checks: tuple[str, ...] = ()
    diagnosis: Diagnosis | None = None


class StageResult(Frozen):
    model_config = ConfigDict(ser_json_inf_nan="null")

    id: str
    verdict: Verdict
    cached: bool = False
    seconds: float = 0.0
    gate_seconds: float = 0.0
    latency_ms: float | None = None
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    size_bytes: int | None = None
    quantized_share: float | None = None
    """For `quantize`: the share of the weight bytes that changed type."""
    fidelity: dict[str, Any] = Field(default_factory=dict)
    failed_checks: tuple[str, ...] = ()
    cause: str | None = None
    repairs: tuple[str, ...] = ()
    failures: dict[str, str] = Field(default_factory=dict)
    """The part of the cause that belongs to each failed check."""
    timing_cached: bool = False
    timings: tuple[Timing, ...] = ()
    """One for each size and thread count, with both models' median and tail."""
    checks: tuple[Check, ...] = ()
    execution: Execution | None = None
    diagnosis: Diagnosis | None = None
    generations: tuple[tuple[Generation, Generation], ...] = ()
    """For a model that generates: the baseline's answer and this one's, to a few prompts."""
    facts: dict[str, Any] = Field(default_factory=dict)
    attempts: tuple[Attempt, ...] = ()
    bad_input: bool = False
    """For an error: whether the config, the model or the data is at fault."""
    log: Path | None = None

    @classmethod
    def of_gate(cls, id: str, report: GateReport) -> Self:
        timing, fidelity = report.worst, report.fidelity
        paired = timing if timing and timing.one_place else None
        return cls(
            id=id,
            verdict=report.decision,
            latency_ms=timing.candidate_ms if timing else None,
            ratio=paired.ratio if paired else None,
            interval=paired.interval if paired else None,
            fidelity={**fidelity.model_dump(), "data": report.data} if fidelity else {},
            quantized_share=report.quantized_share,
            failed_checks=tuple(report.failures),
            failures=report.failures,
            cause=report.cause,
            timings=report.timings,
            checks=report.checks,
            execution=report.execution,
            diagnosis=report.diagnosis,
            generations=report.generations,
        )


class Candidate(Frozen):
    """One of the models that `best` tried."""

    target: str
    """The target that built it, or `source`."""
    status: Status | Literal["dropped"]
    """`dropped` means that it could not win or could not be built, so it was not finished."""
    chosen: bool = False
    ratio: float | None = None
    """Its latency over the source's, unless the source was timed in another place."""
    latency_ms: float | None = None
    size_bytes: int | None = None
    loss: float | None = None
    """The share of its accuracy budget that it uses. A float model has 0."""
    fidelity: dict[str, Any] = Field(default_factory=dict)
    cause: str | None = None


class NextStep(Frozen):
    """What to do about a build that did not pass, as arguments of another run."""

    reason: str
    """What that run is for, as in "To let gatecast repair it"."""
    target: str | None = None
    """The target to build, where it is another one."""
    overrides: tuple[str, ...] = ()
    """Each as `--set` takes it."""

    @property
    def flags(self) -> list[str]:
        sets = (word for override in self.overrides for word in ("--set", override))
        return [*(("--target", self.target) if self.target else ()), *sets]


class BuildResult(Frozen):
    target: str
    status: Status
    artifact: Path | None = None
    candidate: Path | None = None
    stopped_at: str | None = None
    warnings: tuple[str, ...] = ()
    stages: tuple[StageResult, ...] = ()
    advice: tuple[str, ...] = ()
    """How to pin the repairs."""
    next_step: NextStep | None = None
    """None where the build passed, or where its cause ends with what to change."""
    version: str | None = None
    """The published version that holds this model."""
    url: str | None = None
    """Where the output is remote storage: the published model. `artifact` is then a local copy."""
    comparisons: tuple[StageResult, ...] = ()
    """The model against the published one and the pinned baseline, where it differs from them."""
    candidates: tuple[Candidate, ...] = ()
    """For `best`: all that were tried, from the winner down. `stages` are those of the first."""

    def with_warnings(self, *warnings: str) -> Self:
        return self.model_copy(update={"warnings": (*self.warnings, *warnings)})

    @property
    def decisive(self) -> StageResult:
        """The stage at which the build stopped, or else the last that measured a model."""
        last = next((s for s in reversed(self.stages) if s.size_bytes), self.stages[-1])
        return next((s for s in self.stages if s.id == self.stopped_at), last)

    @property
    def message(self) -> str:
        """One line that names the stage at which the build stopped, and why."""
        if not self.stopped_at:
            winner = f" as {self.candidates[0].target}" if self.candidates else ""
            return f"{self.target}: passed{winner}"
        word = "failed" if self.status == "error" else self.status
        return f"{self.target}: {word} at {self.stopped_at}: {self.decisive.cause}"


class Machine(Frozen):
    cpu: str
    """That of the machine that builds."""
    runtimes: dict[str, str]
    places: dict[str, list[str]] = Field(default_factory=dict)
    """Each place at which models were timed, with the runtimes that were used there."""

    @classmethod
    def of(cls, starts: Iterable[Loaded]) -> Self:
        runtimes, places = {}, dict[str, list[str]]()
        for runtime, place in dict.fromkeys((start.runtime, start.place) for start in starts):
            name, _, version = runtime.rpartition(" ")
            runtimes[name] = version
            places.setdefault(place or machine.cpu(), []).append(runtime)
        return cls(cpu=machine.cpu(), runtimes=runtimes, places=places)


class Result(Frozen):
    name: str
    status: Status
    report: Path | None = None
    machine: Machine
    builds: tuple[BuildResult, ...]
    times: Times = Field(default_factory=Times)

    @property
    def exit_status(self) -> int:
        bad_input = any(stage.bad_input for build in self.builds for stage in build.stages)
        return BAD_INPUT if bad_input else EXIT_STATUS[self.status]
