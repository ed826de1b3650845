"""Where one entrant of `best` stands: its speed, size and loss against the source."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from gatecast.config.gate_settings import GateSettings
from gatecast.engine.build import Built
from gatecast.engine.outcome import Outcome
from gatecast.gate.report import Timing
from gatecast.result import Candidate
from gatecast.steps import Chain

_NEAR_IN_TIME = 1.3
"""Ratios from separate gates can be in the wrong order up to about here."""
_NEAR_IN_SIZE = 1.03
_NEAR_IN_LOSS = 0.05


@dataclass(eq=False)
class Standing:
    chain: Chain
    built: Built
    figures: Candidate
    time: float = math.inf
    """Its latency over the source's, or in milliseconds if the source runs in another place."""

    @classmethod
    def of(cls, chain: Chain, built: Built) -> "Standing":
        result, verify = built.result, built.verified
        timings = verify.report.timings if verify and verify.report else ()
        time = usual_time(timings, verify.step.gate) if verify and timings else math.inf
        if timings and verify and verify.comparison and timings[0].one_place:
            same = verify.comparison.baseline.digest == built.model.digest
            time = 1.0 if same else time  # A model's ratio to itself is only noise.
        figures = Candidate(
            target=str(chain.entrant),
            status=result.status,
            ratio=time if timings and timings[0].one_place else None,
            latency_ms=timings[0].candidate_ms if timings else None,
            size_bytes=result.decisive.size_bytes,
            loss=_loss(verify) if verify else None,
            fidelity=verify.row().fidelity if verify else {},
            cause=result.stopped_at and f"{result.stopped_at}: {result.decisive.cause}",
        )
        return cls(chain, built, figures, time)

    @property
    def passed(self) -> bool:
        return self.figures.status == "passed"

    @property
    def cost(self) -> float:
        """The figure that the goal wants low."""
        figures = self.figures
        costs = {"latency": self.time, "size": figures.size_bytes, "accuracy": figures.loss}
        return math.inf if (cost := costs[self.chain.goal]) is None else cost

    def is_near(self, leader: "Standing") -> bool:
        """Whether it is so close to the leader that a direct timing should decide between them."""
        if self.chain.goal == "accuracy":
            return self.cost <= leader.cost + _NEAR_IN_LOSS
        near = _NEAR_IN_SIZE if self.chain.goal == "size" else _NEAR_IN_TIME
        return self.cost <= near * leader.cost

    def update(self, **figures: object) -> None:
        self.figures = self.figures.model_copy(update=figures)

    def retime(self, time: float) -> None:
        self.time = time
        self.update(ratio=self.figures.ratio and time)


def usual_time(timings: Sequence[Timing], gate: GateSettings) -> float:
    """Gives one ratio for several timings, or milliseconds where they have no ratio. Of sizes that
    the config does not name, only the first counts, since it is the one that the samples have."""
    counted = (t for t in timings if gate.dims or t.dims == timings[0].dims)
    return statistics.geometric_mean(t.ratio if t.one_place else t.candidate_ms for t in counted)


def _loss(verify: Outcome) -> float | None:
    if not (verify.comparison and verify.report and verify.report.fidelity):
        return None
    if not verify.comparison.budget.lossy:
        return 0.0
    losses = (output.worst for output in verify.report.fidelity.outputs.values())
    return max((loss.spent for loss in losses if loss), default=0.0)
