"""Repairs for either format, which go by what the gate measured."""

from collections.abc import Mapping
from typing import Any

from gatecast.gate.budget import NO_SLOWER, STATIC
from gatecast.gate.profiles import family
from gatecast.repairs.repair import (
    Change,
    Evidence,
    Repair,
    editing_step,
    excluding,
    may_use_float,
    works_on_graph,
)
from gatecast.steps import Step, Steps
from gatecast_stages.options.quantize import QuantizeOptions, Recovery, Remedies

CLOSE_ENOUGH = 1 / 6
"""With so little of the noise that the gate allows, a model is closer than a search aims for."""
_CLASS_SCORES_DB = 20
"""Under this, scores are clipped or shrunk, however little they diverge."""
_NOTICEABLE = 0.15
"""The share of all the added time that an op type must account for."""


def _lost_accuracy(evidence: Evidence) -> bool:
    fidelity = evidence.report.fidelity if evidence.report else None
    return evidence.failed("outputs") or any(
        evidence.goal == "accuracy"
        or output.noise > CLOSE_ENOUGH
        or (output.divergence is not None and output.sqnr_db < _CLASS_SCORES_DB)
        for output in (fidelity.outputs.values() if fidelity else ())
    )


def _can_recover(step: Step) -> bool:
    wide = getattr(step.options, "activations", None) == "int16"
    return works_on_graph(step) and step.mode == "static" and not wide


def _searching(
    evidence: Evidence | None = None, goal: str = "", speed_alone: bool = False
) -> Change:
    """Has `quantize` search for each layer's precision, within the budgets of its gate."""
    checks = evidence.report.checks if evidence and evidence.report else ()
    sizes = (round(1e6 * one.baseline) for one in checks if one.name == "size" and one.baseline)
    known = {"speed_alone": speed_alone, "baseline_bytes": next(sizes, None)}

    def edit(step: Step) -> Step:
        gate, budgets = step.gate, step.gate.output_budgets | known
        if gate.latency == "enforce":
            budgets |= {"max_ratio": gate.max_ratio or NO_SLOWER, "aim": gate.max_ratio or STATIC}
        step = step.with_options(goal=goal) if goal else step
        return step.with_options(recover=Recovery.model_validate(budgets))

    return editing_step(edit)


def next_points(step: Step, facts: Mapping[str, Any], failed: str) -> list[Step]:
    """Gives the step as it makes the candidates that a search keeps for a gate that refuses."""
    points = facts.get("faster" if failed == "latency" else "closer", ())
    return [_making(step, Remedies.model_validate(point)) for point in points]


def unchosen(step: Step) -> Step:
    """Has a step search afresh, since a candidate counts the ops of the graph that it was for."""
    return _making(step, None)


def _making(step: Step, candidate: Remedies | None) -> Step:
    if not (isinstance(step.options, QuantizeOptions) and (budgets := step.options.recover)):
        return step
    return step.with_options(recover=budgets.model_copy(update={"instead": candidate}))


def _is_slow(evidence: Evidence) -> bool:
    """A search for accuracy chooses by speed too, so a model that needs one is left to it."""
    if evidence.mode != "static":
        return bool(_slower_types(evidence))
    return evidence.failed("latency") and not (evidence.searched or _lost_accuracy(evidence))


def _keeping_slower(evidence: Evidence) -> Change:
    static = evidence.mode == "static"
    return _searching(evidence, speed_alone=True) if static else excluding(*_slower_types(evidence))


def _as_pinned(steps: Steps, _: int) -> Steps:
    """The config's `exclude` or `remedies` hold what such a repair has found."""
    return steps


def _slower_types(evidence: Evidence) -> list[str]:
    """The input's op types that take longer now. Conversions are a cost of their neighbours."""
    report = evidence.report
    if not (report and report.diagnosis and evidence.failed("latency")):
        return []
    least = _NOTICEABLE * sum(max(pair.added_ms, 0) for pair in report.diagnosis.op_types)
    slower = list[str]()
    for pair in report.diagnosis.op_types:
        if pair.before and pair.after and pair.added_ms > 0:
            types = [t for t in evidence.model.ops if family(t) == family(pair.before.type)]
            # One type that has left the delegate is no reason to give up its whole family.
            refused = [type for type in types if type in evidence.outside_delegate]
            slower += refused or (types if pair.added_ms > least else ())
    return list(dict.fromkeys(slower))


REPAIRS = (
    Repair(
        name="keep-failing-ops-float",
        reason="a model that does not load or run may do so with a few of its ops left in float",
        fits=may_use_float,
        symptom=lambda evidence: evidence.failed("runs"),
        change=editing_step(lambda step: step.with_options(find_failing_ops=True)),
    ),
    Repair(
        name="join-float-islands",
        reason="a few cheap int8 ops between float ones may gain less than their conversions cost",
        fits=lambda step: may_use_float(step) and step.mode == "static",
        change=_as_pinned,
    ),
    Repair(
        name="keep-slower-ops-float",
        reason="some ops were measured to be slower once quantized",
        fits=may_use_float,
        symptom=_is_slow,
        tailored=_keeping_slower,
        change=_as_pinned,
    ),
    Repair(
        name="recover-accuracy",
        reason="equalised channels, fitted ranges and a few float layers bring the outputs closer",
        fits=_can_recover,
        symptom=_lost_accuracy,
        tailored=_searching,
        change=_searching(),
        for_accuracy=True,
    ),
    Repair(
        name="recover-all-accuracy",
        reason="the quickest candidate was not close enough, and a slower one may be",
        fits=_can_recover,
        symptom=lambda evidence: evidence.failed("outputs") and evidence.goal != "accuracy",
        tailored=lambda evidence: _searching(evidence, "accuracy"),
        change=_searching(goal="accuracy"),
        for_accuracy=True,
    ),
)
