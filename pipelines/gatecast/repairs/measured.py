"""Repairs for either format, which go by what the gate measured."""

from gatecast.gate.budget import STATIC
from gatecast.gate.profiles import family
from gatecast.repairs.repair import (
    Evidence,
    Repair,
    editing_step,
    excluding,
    may_use_float,
    works_on_graph,
)
from gatecast.steps import Step
from gatecast_stages.inference.islands import BETWEEN
from gatecast_stages.options.quantize import Recovery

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


def _recovering(step: Step) -> Step:
    gate = step.gate
    limit = (gate.max_ratio or STATIC) if gate.latency == "enforce" else None
    budgets = Recovery.model_validate(gate.output_budgets | {"max_ratio": limit})
    return step.with_options(recover=budgets)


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


def _island_types(evidence: Evidence) -> list[str]:
    """The input's op types that run in float between quantized regions, in several places."""
    execution = evidence.report.execution if evidence.report and evidence.report.timings else None
    if not execution or execution.unfused_pairs < 2:
        return []
    return sorted(execution.islands.keys() & evidence.model.ops.keys())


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
        symptom=lambda evidence: bool(_island_types(evidence)),
        tailored=lambda evidence: excluding(BETWEEN + "+".join(_island_types(evidence))),
        change=lambda steps, _: steps,
    ),
    Repair(
        name="keep-slower-ops-float",
        reason="some ops were measured to be slower once quantized",
        fits=may_use_float,
        symptom=lambda evidence: bool(_slower_types(evidence)),
        tailored=lambda evidence: excluding(*_slower_types(evidence)),
        change=lambda steps, _: steps,  # Once pinned, the config's `exclude` holds the types.
    ),
    Repair(
        name="recover-accuracy",
        reason="equalised channels, corrected biases and fitted ranges bring the outputs closer",
        fits=_can_recover,
        symptom=_lost_accuracy,
        change=editing_step(_recovering),
        for_accuracy=True,
    ),
    Repair(
        name="recover-all-accuracy",
        reason="the quickest candidate was not close enough, and a slower one may be",
        fits=_can_recover,
        symptom=lambda evidence: evidence.failed("outputs"),
        change=editing_step(lambda step: _recovering(step).with_options(goal="accuracy")),
        for_accuracy=True,
    ),
)
