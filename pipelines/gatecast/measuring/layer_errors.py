"""Finds the layers in which a model loses its accuracy."""

from contextlib import suppress
from pathlib import Path

from gatecast.gate.comparison import Comparison
from gatecast.gate.profiles import short_name
from gatecast.gate.report import Diagnosis, GateReport
from gatecast.measuring.placement import fingerprint_of, place
from gatecast.storage.code_keys import digest_code
from gatecast.system.hashing import digest_of
from gatecast.system.quiet_lock import working
from gatecast.workers.workspace import Workspace
from gatecast_stages.catalog import format_named
from gatecast_stages.errors import StageError
from gatecast_stages.messages.measurements import LayerError

LAYER_ERRORS = "gatecast_stages.measuring.layer_errors:measure"
CLEAN_AFTER_QUANTIZING_DB = 40.0
BLAME_DB = 3.0
"""A layer is named once it doubles the noise."""
NOTICEABLE_DB = 1.0


def with_layer_errors(
    workspace: Workspace, comparison: Comparison, report: GateReport, log: Path
) -> GateReport:
    """Adds each layer's error, and names the worst in the cause."""
    return naming_layers(measuring_layers(workspace, comparison, report, log))


def measuring_layers(
    workspace: Workspace, comparison: Comparison, report: GateReport, log: Path
) -> GateReport:
    """Adds each layer's error. Tensors are matched by name, so the formats must be the same."""
    format = format_named(comparison.baseline.format)
    readable = format.editor or format.layer_errors
    if not _failed_check(report) or not readable or comparison.candidate.format != format.name:
        return report
    errors: tuple[LayerError, ...] = ()
    with suppress(StageError):  # The verdict stands without them.
        errors = _measured(workspace, comparison, log)
    return report.with_evidence(layer_errors=errors)


def naming_layers(report: GateReport, confirmed: bool | None = None) -> GateReport:
    """Ends the cause with the layers that lose most. `confirmed` says whether most of the error
    went with them left in float. Without that trial, their share of all the decibels decides."""
    errors = report.diagnosis.layer_errors if report.diagnosis else ()
    if not (named := responsible(errors)) or not (check := _failed_check(report)):
        return report
    lossy = [error for error in errors if error.lost_db >= NOTICEABLE_DB]
    if confirmed is None:
        confirmed = 2 * sum(e.lost_db for e in named) >= sum(e.lost_db for e in lossy)
    told = ", ".join(f'"{short_name(e.name)}" ({e.type}, {e.lost_db:.0f} dB)' for e in named)
    lead = "Most is lost in" if confirmed else "Many layers add to it. The signal falls most in"
    cause = f"{report.failures[check]}. {lead} {told}"
    return report.model_copy(update={"failures": report.failures | {check: cause}})


def _failed_check(report: GateReport) -> str | None:
    return next((name for name in ("outputs", "metric") if name in report.failures), None)


def responsible(errors: tuple[LayerError, ...]) -> list[LayerError]:
    worst = sorted(errors, key=lambda error: -error.lost_db)[:3]
    return [error for error in worst if error.lost_db >= max(BLAME_DB, worst[0].lost_db / 3)]


def _measured(workspace: Workspace, comparison: Comparison, log: Path) -> tuple[LayerError, ...]:
    format, settings = format_named(comparison.baseline.format), comparison.budget.settings
    measure = format.layer_errors or LAYER_ERRORS
    modules = tuple(filter(None, (measure, format.runner, format.editor)))
    toolchain, feed = workspace.toolchain(format.toolchain), comparison.recording.feed
    baseline, candidate = comparison.baseline, comparison.as_expected
    clean_db = CLEAN_AFTER_QUANTIZING_DB if comparison.budget.lossy else settings.min_sqnr_db + 30
    models = (baseline.identity, candidate.identity)
    where = place(workspace, format.name, settings.runtime)
    # A browser or a phone shows no tensors, and another version's toolchain lacks the editor.
    far = where.far and (where.identity, where.settings.model_dump_json(), fingerprint_of([where]))
    key = digest_of(models, feed.identity, clean_db, toolchain.digest, digest_code(modules), far)
    stored = workspace.store.read("layer-errors", key, Diagnosis) if workspace.reuse else None
    if not stored:
        sides = {"baseline": baseline, "candidate": candidate, "feed": feed}
        standard: dict[str, object] = {"clean_db": clean_db, "lossy": comparison.budget.lossy}
        if far and not format.layer_errors:
            standard["place"] = where.reached()
        worker = workspace.workers[toolchain]
        with working(workspace.monitor.note), worker.child(modules, log) as child:
            reply = child.call(measure, settings.time_limit, **sides, **standard)
        workspace.remember("layer-errors", key, stored := Diagnosis(layer_errors=reply))
    return stored.layer_errors
