"""Explains a failure that no repair has cured: layer errors, counterfactuals and a reproducer."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from glob import escape

from gatecast.engine.chain import ChainRunner
from gatecast.engine.outcome import Outcome
from gatecast.engine.shrinking import smallest_part
from gatecast.engine.source import load_source
from gatecast.gate.diagnosis import SAME_SPEED
from gatecast.gate.profiles import family, short_name
from gatecast.gate.report import SPEED_CHECKS, Counterfactual, GateReport
from gatecast.measuring.layer_errors import measuring_layers, naming_layers, responsible
from gatecast.measuring.reproducer import Failure, with_reproducer
from gatecast.repairs.repair import works_on_graph
from gatecast.steps import Step, Steps
from gatecast_stages.errors import GatecastError, InputError
from gatecast_stages.messages.feed import Survey
from gatecast_stages.messages.measurements import INPUT
from gatecast_stages.messages.verification import Loss
from gatecast_stages.options.load import InputOverride

_SPEED = set(SPEED_CHECKS)
_START = {"cold_start"}
_WRONG = {"outputs", "metric"}
_MOST, _SOME, _ALL = 0.5, 0.2, 0.9
"""The shares of a slowdown or an error that a counterfactual may remove."""


def explained(runner: ChainRunner, target: str, outcomes: list[Outcome]) -> list[Outcome]:
    """The same outcomes, with more evidence on the last if it failed."""
    last, workspace = outcomes[-1], runner.workspace
    if last.verdict not in ("fail", "error") or isinstance(last.error, InputError):
        return outcomes
    report, found = last.report or GateReport(), []
    if last.comparison:
        report = measuring_layers(workspace, last.comparison, report, last.log)
        steps = tuple(outcome.step for outcome in outcomes)
        if "remedies" not in last.row().facts:  # A search has measured more than these would.
            found = [
                *_with_suspects_in_float(runner, target, steps, replace(last, report=report)),
                *_with_dimensions_fixed(runner, target, steps, last),
            ]
        elif "latency" in report.failures and "recover-accuracy" in last.step.repairs:
            report = _with_cost_of_accuracy(report, last.row().facts["remedies"])
        shares = (trial.error_removed for trial in found if trial.error_removed is not None)
        confirmed = next((share >= _MOST for share in shares), None)
        report = naming_layers(report, confirmed).with_evidence(counterfactuals=tuple(found))
    failure = _failure(runner, target, replace(last, report=report))
    if part := smallest_part(workspace, target, outcomes):
        failure = _failure(runner, target, part.outcome)
        kinds = ", ".join([*dict.fromkeys(part.ops)][:8])
        change = f"with only {len(part.ops)} of its ONNX ops ({kinds})"
        finding = f"{change}, the failure remains. The reproducer holds that part"
        trial = Counterfactual(change=change, cured=False, finding=finding)
        report = report.with_evidence(counterfactuals=(*found, trial))
    if evidence := with_reproducer(workspace, failure, last.log).diagnosis:
        report = report.with_evidence(reproducer=evidence.reproducer)
    return [*outcomes[:-1], replace(last, report=report)]


def _with_cost_of_accuracy(report: GateReport, remedies: Mapping[str, object]) -> GateReport:
    """A profile cannot show that the slow layers are those that the search kept from rounding."""
    if not remedies.get("float_ops"):
        return report
    cause = (
        f"{report.failures['latency']}. The search left layers in float to keep the outputs close"
    )
    return report.model_copy(update={"failures": report.failures | {"latency": cause}})


def _with_suspects_in_float(
    runner: ChainRunner, target: str, steps: Steps, failed: Outcome
) -> Iterator[Counterfactual]:
    step, evidence = failed.step, failed.report and failed.report.diagnosis
    if not evidence or not works_on_graph(step):
        return

    def repeat(change: str, changed: Step, checks: set[str]) -> Counterfactual:
        trial = runner.attempt(f"{target}-counterfactual", (*steps[:-1], changed))
        return _counterfactual(f"with {change} left in float", trial[-1], failed, checks)

    costs = (pair.after for pair in evidence.op_types if pair.after)
    blamed = next((cost for cost in costs if cost.type == evidence.suspect), None)
    executed = failed.report and failed.report.execution
    in_float = executed and evidence.suspect in executed.islands
    suspect = "" if in_float else family(evidence.suspect or "")
    if suspect and blamed and blamed.grouped:
        yield repeat("depthwise convolutions", step.with_more("keep_float", "depthwise"), _SPEED)
    elif types := [type for type in failed.before.model.ops if family(type) == suspect]:
        yield repeat(" and ".join(types), step.with_more("exclude", *types), _SPEED)
    named = responsible(evidence.layer_errors)
    if (names := [error.name for error in named]) and all(error.type != INPUT for error in named):
        change = ", ".join(f'"{short_name(name)}"' for name in names)
        yield repeat(change, step.with_more("exclude", *map(escape, names)), _WRONG)


def _with_dimensions_fixed(
    runner: ChainRunner, target: str, steps: Steps, failed: Outcome
) -> Iterator[Counterfactual]:
    signature, report = runner.source.model.signature, failed.report
    if not (signature.free_dims and failed.comparison and report and _SPEED & set(report.failures)):
        return
    slow = (timing.dims for timing in report.timings if timing.decision == "fail")
    dims = next(slow, failed.comparison.sizes[0])
    inputs = {
        spec.name: InputOverride.model_validate({"shape": spec.shape_at(dims), "dtype": spec.dtype})
        for spec in signature.inputs
    }
    fixed = tuple(step.with_gate(dims={}) for step in steps)
    change = "with " + ", ".join(f"{name} fixed at {size}" for name, size in dims.items())
    plan = runner.source.plan
    own_inputs = plan.project.config.inputs
    with suppress(GatecastError):  # Not every source can be given other shapes.
        plan = replace(plan, load=plan.load.with_options(inputs=own_inputs | inputs))
        with ChainRunner(load_source(plan, runner.workspace), runner.workspace) as other:
            trial = other.attempt(f"{target}-counterfactual", fixed)
        # A model that never started was never timed, so only its start is in question.
        checks = _SPEED if "latency" in report.failures else _START
        found = _counterfactual(change, trial[-1], failed, checks)
        shapes = {n: one.model_dump(exclude_none=True) for n, one in inputs.items()}
        given = {n: one.model_dump(exclude_none=True) for n, one in own_inputs.items()}
        overrides = (f"inputs={json.dumps(given | shapes, ensure_ascii=False)}",)
        works = found.cured and trial[-1].verdict == "pass" and not failed.step.gate.dims
        yield found.model_copy(update={"overrides": overrides}) if works else found


def _counterfactual(
    change: str, trial: Outcome, failed: Outcome, checks: set[str]
) -> Counterfactual:
    report = trial.report if trial.step.id == failed.step.id else None
    slow = "the slow start" if checks == _START else "the slowdown"
    problem = slow if checks <= _SPEED else "the error"
    if trial.step.id == failed.step.id and trial.changed_nothing:
        return Counterfactual(change=change, cured=False, finding=f"{change}, nothing is changed")
    if not report or report.inconclusive or {"runs", "signature"} & set(report.failures):
        finding = f"{change}, nothing was learnt: {trial.step.id}: {trial.row().cause}"
        return Counterfactual(change=change, cured=False, finding=finding)
    cured = not checks & set(report.failures)
    was, removed, figure = failed.report or GateReport(), 0.0, ""
    start = next((check.candidate for check in report.checks if check.name in _START), None)
    if checks == _START and start:
        figure = f": loading and the first call take {start:.2g} s"
    elif checks == _SPEED and report.worst and was.worst:
        figure = f": the ratio is {report.worst.ratio:.2f}"
        old, new = was.worst.ratio, report.worst.ratio
        removed = (old - new) / (old - 1) if old >= SAME_SPEED else 0
        problem = problem if old >= SAME_SPEED else "the shortfall in speed"
    elif checks == _WRONG and (loss := _worst_loss(report)) and (earlier := _worst_loss(was)):
        figure, removed = f": {loss}", 1 - loss.spent / (earlier.spent or 1)
    moved = "shrinks" if removed > 0 else "grows"
    effect = "goes away" if cured else moved if abs(removed) >= _SOME else "remains"
    if checks == _SPEED and removed >= _ALL and not cured:
        effect = "goes away, but too little is gained"
    return Counterfactual(
        change=change,
        cured=cured,
        finding=f"{change}, {problem} {effect}{figure}",
        error_removed=max(removed, float(cured)) if checks == _WRONG else None,
    )


def _worst_loss(report: GateReport) -> Loss | None:
    outputs = report.fidelity.outputs.values() if report.fidelity else ()
    losses = (loss for output in outputs for loss in output.losses)
    return max(losses, key=lambda loss: loss.spent, default=None)


def _failure(runner: ChainRunner, target: str, failed: Outcome) -> Failure:
    step, survey = failed.step, Survey()
    with suppress(GatecastError):  # The data may be what broke the stage.
        survey = runner.source.feeds.calibration.survey
    return Failure(
        survey=survey,
        title=f"{target}: {step.id} {'broke' if failed.error else 'was rejected'}",
        cause=str(failed.row().cause),
        before=failed.comparison.baseline if failed.comparison else failed.before.model,
        stage={
            "kind": step.kind,
            "via": step.stage.via,
            "tool": step.stage.tool(step.options),
            "options": step.options.model_dump(mode="json"),
            "repairs": step.repairs,
        },
        toolchain=runner.workspace.toolchain(step.stage.toolchain) if step.stage.run else None,
        comparison=failed.comparison,
        report=failed.report or GateReport(),
        wanted=step.gate.reproducer,
    )
