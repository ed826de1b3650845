"""The gate alone, on any two model files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from gatecast.config.document import Document, Keys
from gatecast.config.project import project_of
from gatecast.engine.source import LoadedSource, load_source
from gatecast.gate import signature, tensor_alignment
from gatecast.gate.budget import budget_between
from gatecast.gate.comparison import Comparison
from gatecast.gate.outputs import check_evidence, check_findings
from gatecast.gate.report import GateReport
from gatecast.gate.weights import is_below_eight_bits
from gatecast.measuring.layer_errors import with_layer_errors
from gatecast.measuring.placement import left_behind
from gatecast.measuring.reproducer import Failure, with_reproducer
from gatecast.measuring.run_gate import BaselineError, run_gate
from gatecast.monitor import Monitor
from gatecast.planning.plan import Plan, make_plan
from gatecast.planning.scaling import VERDICT
from gatecast.result import StageResult
from gatecast.system import machine
from gatecast.system.quiet_lock import working
from gatecast.workers.workspace import Workspace
from gatecast_stages.artifact import Artifact
from gatecast_stages.catalog import format_named
from gatecast_stages.errors import InputError
from gatecast_stages.messages.measurements import Scales

ID = "compare"


def compare(
    baseline: Path,
    candidate: Path,
    gate: Mapping[str, Any] | None = None,
    data: Path | None = None,
    overrides: list[str] | None = None,
    monitor: Monitor | None = None,
    same_signature: bool = True,
) -> StageResult:
    """Gates two files. `gate` holds the keys of `gate:`, and `overrides` are as for `--set`."""
    models = {"BASELINE": baseline, "CANDIDATE": candidate}
    plans = [_plan(role, path, gate or {}, data, overrides or []) for role, path in models.items()]
    with Workspace(Path.cwd(), monitor or Monitor(), fresh_timings=True) as workspace:
        before, after = (load_source(plan, workspace) for plan in plans)
        settings = plans[0].project.config.gate
        comparison = _comparison(workspace, before, after.model)
        judges_loss = comparison.budget.lossy and settings.outputs != "off"
        if judges_loss and before.plan.has_pictures:
            before.feeds.require_scaling(VERDICT)
        if judges_loss and after.model.workload and not data:
            raise InputError(
                f"only real {after.model.workload.takes} can show what a quantized model that "
                "generates has lost. Add --data, or --outputs off to compare speed alone"
            )
        strict = same_signature and settings.outputs != "off"
        broken = _broken_interface(before.model, after.model) if strict else None
        try:
            report = workspace.monitor.perform(
                f"{ID} gate", lambda: _gate(workspace, comparison, broken, settings.reproducer)
            )
        except BaselineError as error:
            raise InputError(f"the baseline, {baseline}, does not run: {error.reason}") from None
    if report.fidelity and after.model.workload and not report.failures:
        needed = comparison.budget.model_copy(update={"needs_samples": comparison.budget.lossy})
        check_evidence(report.fidelity.distinct, needed, after.model.workload)
    if report.fidelity and judges_loss and data and not report.failures:
        check_findings(report.fidelity)
    coarser = is_below_eight_bits(after.model) and not is_below_eight_bits(before.model)
    if coarser and report.fidelity and not (report.failures or comparison.feed.path):
        raise InputError(
            f"{candidate} has weights of under 8 bits, and only real samples can show what they "
            "lose. Add --data, or --outputs off to compare speed alone"
        )
    warnings = [*report.warnings, *left_behind(after.model.format, settings.runtime)]
    if comparison.own_inputs:
        warnings.append("the signatures differ, so each model was timed on inputs of its own")
    places = [start.place or machine.cpu() for start in report.starts]
    facts = {"warnings": warnings, "runtimes": report.runtimes, "places": places}
    update = {"size_bytes": after.model.size_bytes, "facts": facts}
    return StageResult.of_gate(ID, report).model_copy(update=update)


def _plan(
    role: str, model: Path, gate: Mapping[str, Any], data: Path | None, overrides: list[str]
) -> Plan:
    for path in filter(None, (model, data)):
        if not path.exists():
            raise InputError(f"{path} does not exist")
    config = {"model": str(model.absolute()), "stages": ["verify"], "gate": dict(gate)}
    config |= {"data": {"calibration": str(data.absolute())}} if data else {}
    origins: dict[Keys, str] = {("gate", key): f"--{key.replace('_', '-')}" for key in gate}
    document = Document(ID, config, {("model",): role, ("data",): "--data", **origins})
    return make_plan(project_of(document, ID, Path.cwd(), overrides))


def _comparison(workspace: Workspace, before: LoadedSource, candidate: Artifact) -> Comparison:
    baseline, settings = before.model, before.plan.project.config.gate
    allowed = budget_between(baseline, candidate, settings)
    comparison = Comparison(
        baseline, candidate, baseline.signature, allowed, before.feeds.calibration
    )
    if placed := tensor_alignment.by_position(baseline.signature, candidate.signature):
        scales = [_scales(workspace, m, settings.time_limit) for m in (baseline, candidate)]
        source, expected = tensor_alignment.in_real_numbers(
            baseline.signature, placed, candidate.signature, scales
        )
        baseline = baseline.model_copy(update={"signature": source})
        comparison = replace(comparison, baseline=baseline, expected=expected)
    if settings.outputs == "off" and signature.difference(comparison.expected, candidate.signature):
        return replace(comparison, expected=candidate.signature, own_inputs=True)
    return comparison


def _scales(workspace: Workspace, model: Artifact, seconds: float) -> Scales:
    specs = (*model.signature.inputs, *model.signature.outputs)
    reader = format_named(model.format).port_scales
    if not reader or not model.quantized or all(s.dtype.startswith("float") for s in specs):
        return {}
    worker = workspace.workers[workspace.toolchain(format_named(model.format).toolchain)]
    with (
        working(workspace.monitor.note),
        worker.child([reader], workspace.logs / f"{ID}.log") as child,
    ):
        return TypeAdapter(Scales).validate_python(child.call(reader, seconds, path=model.path))


def _broken_interface(baseline: Artifact, candidate: Artifact) -> str | None:
    """Says how the interface changed. Between formats, names and layout are free to."""
    if baseline.workload and candidate.workload:
        ours, theirs = baseline.workload.conventions, candidate.workload.conventions
        if changed := [name for name in ours if theirs.get(name, ours[name]) != ours[name]]:
            return f"it does not have the baseline's {' or '.join(changed)}"
    converted = baseline.format != candidate.format
    placed = (
        tensor_alignment.by_position(baseline.signature, candidate.signature) if converted else None
    )
    return signature.difference(placed or baseline.signature, candidate.signature)


def _gate(
    workspace: Workspace, comparison: Comparison, broken: str | None, reproducer: str
) -> GateReport:
    """Measures models that can be aligned, even if their interface is `broken`."""
    log = workspace.logs / f"{ID}.log"
    report = with_layer_errors(workspace, comparison, run_gate(workspace, comparison, log)[0], log)
    if broken and "signature" not in report.failures:
        failures = {"signature": f"{broken}. To allow that, add --signature off", **report.failures}
        report = report.model_copy(update={"failures": failures})
    if not report.failures:
        return report
    title, cause = "The candidate was rejected", str(report.cause)
    failure = Failure(
        title, cause, comparison.baseline, {"kind": ID}, comparison, report, reproducer
    )
    return with_reproducer(workspace, failure, log)
