"""What a gate found."""

from typing import Literal

from pydantic import Field

from gatecast_stages.frozen import Frozen
from gatecast_stages.measurements import Execution
from gatecast_stages.verification import Fidelity

Decision = Literal["pass", "fail", "inconclusive"]


class Timing(Frozen):
    """Both models at one size of their free dimensions."""

    dims: dict[str, int]
    baseline_ms: float
    candidate_ms: float
    ratio: float
    interval: tuple[float, float]
    max_ratio: float
    rounds: int
    decision: Decision


class GateReport(Frozen):
    failures: dict[str, str] = Field(default_factory=dict)
    """Each failed check, with a sentence on what was found."""
    inconclusive: str | None = None
    warnings: tuple[str, ...] = ()
    timings: tuple[Timing, ...] = ()
    fidelity: Fidelity | None = None
    data: str | None = None
    """What the outputs were compared on."""
    execution: Execution | None = None
    """What the runtime really executes for the candidate."""
    runtimes: tuple[str, ...] = ()

    @property
    def decision(self) -> Decision:
        return "fail" if self.failures else "inconclusive" if self.inconclusive else "pass"

    @property
    def worst(self) -> Timing | None:
        return max(self.timings, key=lambda timing: timing.ratio, default=None)

    @property
    def cause(self) -> str | None:
        return "; ".join(self.failures.values()) or self.inconclusive
