"""What a gate found."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from gatecast_stages.frozen import Frozen
from gatecast_stages.messages.measurements import Execution, Generation, LayerError, Loaded, Pace
from gatecast_stages.messages.verification import Fidelity

Decision = Literal["pass", "fail", "inconclusive"]
SPEED_CHECKS = ("latency", "cold_start")
"""The checks that `gate.latency` enforces, warns about or turns off."""


class Timing(Frozen):
    """Both models at one thread count, and one size of their free dimensions."""

    dims: dict[str, int] = Field(default_factory=dict)
    threads: int = 1
    baseline_ms: float
    candidate_ms: float
    baseline_p95_ms: float | None = None
    candidate_p95_ms: float | None = None
    ratio: float
    interval: tuple[float, float]
    max_ratio: float
    rounds: int
    epochs: int = 1
    """How many pairs of processes the rounds were spread over."""
    decision: Decision
    one_place: bool = True
    """False where only one model ran on the device. Only the milliseconds then mean anything."""
    paces: tuple[Pace, ...] = ()
    """Of the baseline and of the candidate, if they generate."""

    @property
    def condition(self) -> str:
        """Words the size and the threads, as in " at batch 4 with 2 threads". It may be empty."""
        size = ", ".join(f"{name} {value}" for name, value in self.dims.items())
        threads = f" with {self.threads} threads" if self.threads > 1 else ""
        return f" at {size}{threads}" if size else threads


def worst_of(timings: Iterable[Timing]) -> Timing:
    return max(timings, key=lambda timing: timing.ratio)


class Check(Frozen):
    """One cost of the candidate, beside the baseline's and the budget."""

    name: Literal["latency", "cold_start", "size", "memory"]
    unit: Literal["ms", "s", "MB"]
    baseline: float | None
    candidate: float | None
    """None where the model was stopped before it could be measured."""
    limit: float | None = None

    @property
    def exceeded(self) -> bool:
        return self.limit is not None and (self.candidate or 0) > self.limit


class Cost(Frozen):
    """The time of one layer, or of all the ops of one type, on one side of a gate."""

    name: str
    """A layer's name, or the types that do one job, the costliest of which is `type`."""
    type: str
    count: int = 1
    ms: float
    grouped: bool = False
    """Marks depthwise or grouped convolutions in a format that has no op type for them."""


class Pair(Frozen):
    """The same layer or op type in both models. A side is None where it has no counterpart."""

    before: Cost | None = None
    after: Cost | None = None

    @property
    def added_ms(self) -> float:
        return (self.after.ms if self.after else 0) - (self.before.ms if self.before else 0)


class Counterfactual(Frozen):
    """The stage, repeated with one suspect removed."""

    change: str
    cured: bool
    finding: str
    error_removed: float | None = None
    """In a trial of accuracy: the share of the loss that went. It is 1 where the rest passes."""
    overrides: tuple[str, ...] = ()
    """What makes the same change in a config, where the stage then passed its whole gate."""


class Diagnosis(Frozen):
    """The evidence behind a failure's cause."""

    op_types: tuple[Pair, ...] = ()
    """The most to blame first."""
    layers: tuple[Pair, ...] = ()
    """Those that changed most, with the most to blame first."""
    findings: tuple[str, ...] = ()
    """What changed in the graph that the runtime executes."""
    suspect: str | None = None
    """The op type that the cause names first."""
    layer_errors: tuple[LayerError, ...] = ()
    """In running order."""
    counterfactuals: tuple[Counterfactual, ...] = ()
    reproducer: Path | None = None


class GateReport(Frozen):
    failures: dict[str, str] = Field(default_factory=dict)
    """Each failed check, with a sentence on what was found."""
    inconclusive: str | None = None
    warnings: tuple[str, ...] = ()
    timings: tuple[Timing, ...] = ()
    checks: tuple[Check, ...] = ()
    fidelity: Fidelity | None = None
    data: str | None = None
    """What the outputs were compared on."""
    quantized_share: float | None = None
    """After `quantize`: the share of the weight bytes that changed type."""
    execution: Execution | None = None
    """What the runtime really executes for the candidate."""
    diagnosis: Diagnosis | None = None
    generations: tuple[tuple[Generation, Generation], ...] = ()
    """What the baseline and the candidate make of the same prompts."""
    starts: tuple[Loaded, ...] = ()
    """How the baseline and then the candidate started, each with its peak over the whole gate."""

    @property
    def decision(self) -> Decision:
        return "fail" if self.failures else "inconclusive" if self.inconclusive else "pass"

    @property
    def runtimes(self) -> tuple[str, ...]:
        return tuple(start.runtime for start in self.starts)

    @property
    def worst(self) -> Timing | None:
        return worst_of(self.timings) if self.timings else None

    @property
    def cause(self) -> str | None:
        return "; ".join(self.failures.values()) or self.inconclusive

    def with_evidence(self, **fields: object) -> Self:
        diagnosis = (self.diagnosis or Diagnosis()).model_copy(update=fields)
        return self.model_copy(update={"diagnosis": diagnosis})
