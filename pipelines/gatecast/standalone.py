"""The gate alone, on any two model files."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gatecast.config.document import Document, Keys
from gatecast.config.gate_settings import GateSettings
from gatecast.config.project import project_of
from gatecast.gate import budget, signature
from gatecast.gate.accuracy import with_layer_errors
from gatecast.gate.comparison import Comparison
from gatecast.gate.measure import run_gate
from gatecast.gate.report import GateReport
from gatecast.gate.reproducer import Failure, write_reproducer
from gatecast.monitor import Monitor
from gatecast.planning.plan import Plan, make_plan
from gatecast.result import StageResult
from gatecast.stepping import Stepper
from gatecast.workspace import Workspace
from gatecast_stages.artifact import Artifact, Encoding, Signature, TensorSpec
from gatecast_stages.errors import GatecastError, InputError

ID = "compare"
_LAYOUTS = ((0, 2, 3, 1), (0, 3, 1, 2))


def compare(
    baseline: Path,
    candidate: Path,
    gate: Mapping[str, Any] | None = None,
    data: Path | None = None,
    overrides: list[str] | None = None,
    monitor: Monitor | None = None,
) -> StageResult:
    """`gate` holds the keys of a config's `gate:`, and `overrides` are as for `--set`."""
    plans = [_plan(path, gate or {}, data, overrides or []) for path in (baseline, candidate)]
    with Workspace(Path.cwd(), monitor or Monitor()) as workspace:
        workspace.reuse_timings = False
        before, after = (Stepper(plan, workspace) for plan in plans)
        comparison = _comparison(before, after.source, plans[0].project.config.gate)
        report = workspace.monitor.perform(f"{ID} gate", lambda: _gate(workspace, comparison))
    warnings = [*report.warnings]
    if comparison.own_inputs:
        warnings.append("the signatures differ, so each model was timed on inputs of its own")
    facts = {"warnings": warnings, "runtimes": report.runtimes}
    update = {"size_bytes": after.source.size_bytes, "facts": facts}
    return StageResult.of_gate(ID, report).model_copy(update=update)


def _plan(model: Path, gate: Mapping[str, Any], data: Path | None, overrides: list[str]) -> Plan:
    for path in filter(None, (model, data)):
        if not path.exists():
            raise InputError(f"{path} does not exist")
    config = {"model": str(model.absolute()), "stages": ["verify"], "gate": dict(gate)}
    config |= {"data": {"calibration": str(data.absolute())}} if data else {}
    origins: dict[Keys, str] = {("gate", key): f"--{key.replace('_', '-')}" for key in gate}
    document = Document(ID, config, {("model",): ID, ("data",): "--data", **origins})
    return make_plan(project_of(document, ID, Path.cwd(), overrides))


def _comparison(before: Stepper, candidate: Artifact, settings: GateSettings) -> Comparison:
    baseline = before.source
    converted = baseline.format != candidate.format
    allowed = budget.Budget(
        settings=settings,
        latency=settings.latency,
        max_ratio=settings.max_ratio
        or (budget.OTHER_RUNTIME if converted else budget.SAME_RUNTIME),
        slack_ms=budget.OTHER_RUNTIME_SLACK_MS if converted and not settings.max_ratio else 0,
        lossy=baseline.quantized or candidate.quantized,
    )
    expected = _as_converted(baseline.signature, candidate.signature) if converted else None
    comparison = Comparison(
        baseline, candidate, expected or baseline.signature, allowed, before.feeds.calibration
    )
    if settings.outputs == "off" and signature.difference(comparison.expected, candidate.signature):
        return replace(comparison, expected=candidate.signature, own_inputs=True)
    return comparison


def _as_converted(source: Signature, found: Signature) -> Signature | None:
    """Converters choose their own names and their own layout, so tensors go by position."""
    if (len(source.inputs), len(source.outputs)) != (len(found.inputs), len(found.outputs)):
        return None
    return Signature(
        inputs=tuple(map(_counterpart, source.inputs, found.inputs)),
        outputs=tuple(map(_counterpart, source.outputs, found.outputs)),
    )


def _counterpart(source: TensorSpec, found: TensorSpec) -> TensorSpec:
    def pattern(shape: tuple[int | str, ...]) -> list[int | None]:
        return [dim if isinstance(dim, int) else None for dim in shape]

    renamed = source.model_copy(update={"name": found.name})
    if len(source.shape) == 4 and pattern(source.shape) != pattern(found.shape):
        for axes in _LAYOUTS:
            if pattern(shape := tuple(source.shape[axis] for axis in axes)) == pattern(found.shape):
                return renamed.model_copy(update={"shape": shape, "encoding": Encoding(axes=axes)})
    return renamed


def _gate(workspace: Workspace, comparison: Comparison) -> GateReport:
    log, asked = workspace.logs / f"{ID}.log", comparison.budget.settings.reproducer
    report = with_layer_errors(workspace, comparison, run_gate(workspace, comparison, log)[0], log)
    if report.failures and asked != "off":
        failure = Failure(
            title="The candidate was rejected",
            cause=str(report.cause),
            before=comparison.baseline,
            stage={"kind": ID},
            comparison=comparison,
            report=report,
            with_data=asked == "with-data",
        )
        with suppress(OSError, GatecastError):  # A full disk must not hide the verdict.
            return report.with_evidence(reproducer=write_reproducer(workspace, failure, log))
    return report
