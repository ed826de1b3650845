"""What a step's output may cost, against the model it is compared with."""

from collections.abc import Sequence
from typing import Literal

from gatecast.config.gate_settings import GateSettings
from gatecast.gate.weights import differ_in_precision
from gatecast.steps import Step
from gatecast_stages.artifact import Artifact
from gatecast_stages.frozen import Frozen
from gatecast_stages.messages.verification import VerifyOptions

SAME_RUNTIME = 1.10
OTHER_RUNTIME = 2.0
OTHER_RUNTIME_SLACK_MS = 1.0
STATIC = 0.90
NO_SLOWER = 1.0
"""A static model aims for the first. The second is the limit of one that is smaller too."""
SMALLER = 1.15
"""The other quantization modes are often chosen for size. A runtime may allow less."""
COLD_START = 10
COLD_START_FLOOR_SECONDS = 5.0
WORTHWHILE = 0.97
"""To replace a plainer model that passes, another has to gain more than timing noise can."""
_UNMEASURED = {"repair": True, "repairs": None, "repair_seconds": 1, "reproducer": "on"}


class Budget(Frozen):
    settings: GateSettings
    latency: Literal["enforce", "warn", "report", "off"]
    max_ratio: float
    aim: float | None = None
    """A ratio past which a model that passes is still repaired."""
    slack_ms: float = 0.0
    lossy: bool = False
    """Whether outputs are held to a quantization's standard, and not a float conversion's."""
    needs_samples: bool = False
    """Whether the change is one that only real samples can show to be harmless."""
    sole_evidence: bool = False
    """Whether it needs samples, and no earlier gate has had enough real ones."""
    verify: VerifyOptions | None = None
    scores_only: bool = False
    """Whether the two models have other weights, so that only a metric can compare them."""

    def misses_aim(self, ratio: float) -> bool:
        return self.latency == "enforce" and self.aim is not None and ratio > self.aim

    def ratio_limit(self, baseline_seconds: float) -> float:
        return self.max_ratio + self.slack_ms / (1000 * baseline_seconds)

    def cold_start_limit(self, baseline_seconds: float) -> float:
        default = max(COLD_START_FLOOR_SECONDS, max(COLD_START, self.max_ratio) * baseline_seconds)
        return self.settings.max_cold_start_s or default


def budget_between(
    baseline: Artifact, candidate: Artifact, settings: GateSettings, ratio: float = SAME_RUNTIME
) -> Budget:
    """Gives the budget for any two models. `ratio` is the default within one runtime."""
    converted = baseline.format != candidate.format
    if candidate.workload and "samples" not in settings.model_fields_set:
        settings = settings.model_copy(update={"samples": candidate.workload.samples})
    silent = candidate.workload and settings.examples == "off"
    return Budget(
        # What changes no measurement stays out of its key in the store.
        settings=settings.model_copy(update={**_UNMEASURED, "examples": "off" if silent else "on"}),
        latency=settings.latency,
        max_ratio=settings.max_ratio or (OTHER_RUNTIME if converted else ratio),
        slack_ms=OTHER_RUNTIME_SLACK_MS if converted and not settings.max_ratio else 0,
        lossy=differ_in_precision(baseline, candidate, converted),
    )


def budget_for(
    step: Step,
    earlier: Sequence[Step],
    baseline: Artifact,
    candidate: Artifact,
) -> Budget:
    """Gives the budget of a step's gate."""
    verify = step.options if isinstance(step.options, VerifyOptions) else None
    quantized = bool(step.mode) or bool(verify and any(other.mode for other in earlier))
    declared = (one.max_quantized_ratio for one in step.gate.runtime.for_format(candidate.format))
    smaller = min([SMALLER, *filter(None, declared)])
    ratio = STATIC if step.mode == "static" else smaller if quantized else SAME_RUNTIME
    aim = STATIC if step.mode == "static" and not step.gate.max_ratio else None
    ratio = NO_SLOWER if aim and candidate.size_bytes < baseline.size_bytes else ratio
    settings = step.gate.without_absolute_budgets() if step.serves else step.gate
    budget = budget_between(baseline, candidate, settings, ratio)
    # A slowdown that the config allowed at its stage is no news at the end.
    allowed = [s.gate.max_ratio or 1 for s in earlier if verify and not settings.max_ratio]
    judged = earlier if verify else [step]
    return budget.model_copy(
        update={
            "latency": "report" if step.serves and budget.latency != "off" else budget.latency,
            "max_ratio": budget.max_ratio * max([1, *allowed]),
            "aim": aim if baseline.format == candidate.format else None,
            # Two runtimes round the same integer graph differently.
            "lossy": quantized or (baseline.format != candidate.format and baseline.quantized),
            "needs_samples": not baseline.quantized and any(step.needs_samples for step in judged),
            "verify": verify,
        }
    )
