"""Decides what the gate after a step compares, on which data and under which budget."""

from gatecast.config.gate_settings import GateSettings
from gatecast.engine.outcome import Outcome
from gatecast.engine.source import LoadedSource
from gatecast.gate.budget import budget_for
from gatecast.gate.comparison import Comparison
from gatecast.gate.outputs import MIN_SAMPLES
from gatecast.steps import Steps


def comparison_for(
    source: LoadedSource, outcome: Outcome, earlier: Steps, judged: int = 0
) -> Comparison | None:
    """Sets up the gate after a step, or gives None if the step has left nothing to check."""
    step, before, model = outcome.step, outcome.before, outcome.after.model
    verify = step.verifies
    baseline = source.model if verify else before.model if step.serves else before.baseline
    changed = model.digest != baseline.digest
    bound = step.gate.has_absolute_budgets and not step.serves
    if not verify and not (step.stage.gives and (changed or bound)):
        return None
    asked = outcome.produced.record.product.signature if outcome.produced else None
    evaluation = source.feeds.evaluation if verify else None
    budget = budget_for(step, earlier, baseline, model)
    if not verify and source.plan.verifies_on_evaluation_data:
        budget = budget.model_copy(update={"needs_samples": False})
    if evaluation and budget.needs_samples and judged < MIN_SAMPLES:
        budget = budget.model_copy(update={"sole_evidence": True})
    stands_in = budget.lossy and baseline.digest != source.model.digest
    return Comparison(
        baseline,
        model,
        asked or before.model.signature,
        budget,
        evaluation or source.feeds.calibration,
        evaluation=bool(evaluation),
        reference=source.model if stands_in and _stands_in(source, earlier) else None,
        inspect=not step.serves,
    )


def foreseen_verify(source: LoadedSource) -> Comparison | None:
    """Gives the source's side of the first `verify` that follows a quantization, if that is known
    before any stage has run and has a bounded cost."""
    model, plan = source.model, source.plan
    if plan.evaluation or not (plan.calibration and plan.calibration.kind in ("images", "arrays")):
        return None
    for chain in plan.chains:
        for place, step in enumerate(chain.steps):
            budget = budget_for(step, chain.steps[:place], model, model)
            if budget.verify and budget.lossy and budget.settings.outputs != "off":
                return Comparison(model, model, model.signature, budget, source.feeds.calibration)
    return None


def _stands_in(source: LoadedSource, earlier: Steps) -> bool:
    """Whether the source's outputs, which `verify` needs anyway, can serve as the baseline's.

    They can after float stages without code of the user's, each held to the full standard. The
    scores of a model that generates are too large to keep, so its source would only take memory.
    """
    standard, model = GateSettings().min_sqnr_db, source.model
    return not (model.quantized or model.workload or source.plan.evaluation) and all(
        not (step.mode or step.options.code_fields)
        and step.gate.outputs != "off"
        and step.gate.min_sqnr_db >= standard
        for step in earlier
    )
