"""Runs a gate, or finds its report in the store."""

from pathlib import Path

from gatecast.config.gate_settings import GateSettings
from gatecast.gate import signature
from gatecast.gate.comparison import Comparison
from gatecast.gate.judging import judge
from gatecast.gate.report import GateReport
from gatecast.measuring.model_process import SCORE, Subject, SubjectError
from gatecast.measuring.observer import Observer
from gatecast.measuring.placement import fingerprint_of, place
from gatecast.storage.code_keys import builders_of, digest_code
from gatecast.system.hashing import digest_of
from gatecast.workers.toolchains import Toolchain
from gatecast.workers.workspace import Workspace
from gatecast_stages.artifact import Artifact
from gatecast_stages.catalog import format_named
from gatecast_stages.errors import StageError
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.metrics import METRICS, SCORING
from gatecast_stages.messages.verification import Fidelity
from gatecast_stages.user_code.reads import digest_read


class BaselineError(StageError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"its input does not run: {reason}")
        self.reason = reason


def run_gate(workspace: Workspace, comparison: Comparison, log: Path) -> tuple[GateReport, bool]:
    """Gives the report, and whether it came from the store."""
    if changed := signature.difference(comparison.expected, comparison.candidate.signature):
        return GateReport(failures={"signature": changed}), False
    models = filter(None, (comparison.baseline, comparison.as_expected, comparison.reference))
    subjects = [subject_of(workspace, model, comparison.budget.settings, log) for model in models]
    baseline, candidate, *_ = subjects
    builders = builders_of((comparison.reference or baseline.model).format)
    key = digest_of(
        [(side.model.identity, side.where.identity) for side in subjects],
        comparison.budget.model_dump_json(),
        comparison.feed.identity,
        comparison.evaluation,
        comparison.inspect,
        digest_code([__name__, *builders]),
        _scoring_code() if comparison.evaluation else None,
    )
    fingerprint = fingerprint_of([baseline.where, candidate.where])
    shelf, reuse = f"measurements/{fingerprint}", workspace.reuse_timings and fingerprint
    stored = workspace.store.read(shelf, key, GateReport) if reuse else None
    if stored and (not stored.fidelity or metric_unchanged(stored.fidelity, workspace.folder)):
        return stored, True
    for side in subjects:
        workspace.ready_worker(side.where.toolchain, side.where.modules)
    with workspace.ledger.charging("gates"), baseline, candidate:
        try:
            seen = Observer(comparison, *subjects).observe()
        except SubjectError as error:
            obstacle = format_named(error.subject.model.format).obstacle(error.subject.model)
            if error.subject is not candidate:
                raise BaselineError(obstacle or _with_remedy(error, comparison.feed)) from None
            reason = obstacle or f"the model does not run: {error}"
            return GateReport(failures={"runs": reason}), False
    report = judge(seen, comparison.budget).model_copy(update={"data": _data_name(comparison)})
    if fingerprint and report.decision != "inconclusive":
        workspace.remember(shelf, key, report)
    return report, False


def _with_remedy(error: SubjectError, feed: Feed) -> str:
    """A model that has loaded may refuse only the sizes and integers that were made up for it."""
    dims = error.subject.called_at
    takes_integers = any("float" not in spec.dtype for spec in feed.inputs)
    if feed.path or dims is None or not (dims or takes_integers):
        return str(error)
    remedy = "Give real samples with --data"
    if not dims:
        return f"{error}\nIts inputs were generated. {remedy}"
    sizes = ", ".join(f"{name} {size}" for name, size in dims.items())
    return (
        f"{error}\nIts inputs were generated, at {sizes}. {remedy}, or sizes that it takes under "
        "`gate.dims`"
    )


def metric_unchanged(fidelity: Fidelity, folder: Path) -> bool:
    """Whether all that the user's metric read is known to be as it was."""
    same = (digest_read(folder / name) == digest for name, digest in fidelity.reads.items())
    return fidelity.reusable and all(same)


def subject_of(workspace: Workspace, model: Artifact, settings: GateSettings, log: Path) -> Subject:
    """Places a model in the runtime that will measure it. Nothing is loaded yet."""
    where = place(workspace, model.format, settings.runtime)
    return Subject(workspace, model, where, log, settings.time_limit)


def _scoring_code() -> tuple[str, str]:
    units = (name for metric in METRICS.values() for name in metric.code)
    return digest_code([SCORE, *units]), Toolchain(SCORING).digest


def _data_name(comparison: Comparison) -> str:
    if comparison.evaluation:
        return "evaluation data"
    return "calibration data" if comparison.feed.path else "generated inputs"
