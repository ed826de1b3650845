"""Goes on without `optimize`, whose input is as good a model as its output."""

from dataclasses import replace

from gatecast.repairs.repair import Evidence, Repair, editing_step
from gatecast.steps import Step
from gatecast.system.errors import MachineError


def _is_dispensable(step: Step) -> bool:
    """Whether the step is an `optimize` that may be skipped. An unchanged model is not timed, so it
    would get past a budget that asks for a speed-up."""
    return step.kind == "optimize" and (step.gate.max_ratio or 1) >= 1


def _did_harm(evidence: Evidence) -> bool:
    """Whether the stage broke or was rejected. An inconclusive gate or a kill from outside says
    nothing about the stage."""
    if evidence.report:
        return bool(evidence.report.failures)
    return evidence.error is not None and not isinstance(evidence.error, MachineError)


REPAIRS = (
    Repair(
        name="skip-optimize",
        reason="the graph computes the same without being simplified",
        fits=_is_dispensable,
        symptom=_did_harm,
        change=editing_step(lambda step: replace(step, stage=replace(step.stage, run=""))),
    ),
)
