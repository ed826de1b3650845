"""Compares a build that passed with the published model, and with the pinned baseline.

Both are run again beside the new one, so that a change of machine or of evaluation data is no
regression. Their outputs are never compared, since the weights may have changed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pydantic import ValidationError

from gatecast.config.nightly import RegressionSettings
from gatecast.engine.build import Built
from gatecast.engine.feeds import Feeds
from gatecast.engine.outcome import Outcome
from gatecast.gate.budget import Budget
from gatecast.gate.comparison import Comparison
from gatecast.gate.report import Check, GateReport
from gatecast.measuring.run_gate import run_gate
from gatecast.publishing.provenance import Provenance, costliest, first_difference
from gatecast.publishing.versions import Link, Manifest, Versions, matches
from gatecast.result import STATUS_OF, BuildResult, StageResult
from gatecast.system.errors import HaltingError
from gatecast.workers.workspace import Workspace
from gatecast_stages.artifact import Artifact
from gatecast_stages.errors import StageError
from gatecast_stages.messages.metrics import metric_named
from gatecast_stages.messages.verification import VerifyOptions

_REFERENCES: dict[Link, str] = {"latest": "published", "baseline": "baseline"}
_OF_RAW_OUTPUTS = ("agreement", "cosine")
_REMEDY = "If that is meant, run with --set regression.mode=warn, then `gatecast accept`"


@dataclass(frozen=True)
class Review:
    workspace: Workspace
    feeds: Feeds
    built: Built
    manifest: Manifest
    settings: RegressionSettings
    """With its mode decided."""

    def against(self, versions: Versions) -> BuildResult:
        result, enforced = self.built.result, self.settings.mode == "enforce"
        if self.settings.mode == "off":
            return result
        if self.built.model.digest in versions.withdrawn():
            cause = "this very model was rolled back"
            if enforced:
                remedy = "To publish it again, run with --set regression.mode=warn"
                return _stopped(result, result.stages[-1].id, f"{cause}. {remedy}")
            warning = f"{cause}, and is now published again. `gatecast rollback` undoes that"
            result = result.with_warnings(warning)
        for label, version, old in self._references(versions):
            row, warnings = self._compare(versions, label, version, old)
            rows = (*result.comparisons, *filter(None, [row]))
            result = result.with_warnings(*warnings).model_copy(update={"comparisons": rows})
            if enforced and row and row.verdict != "pass":
                remedy = f". {_REMEDY}" if row.verdict == "fail" else ""
                return _stopped(result, row.facts["first_difference"], f"{row.cause}{remedy}", row)
        return result

    def _references(self, versions: Versions) -> Iterator[tuple[str, str, Manifest]]:
        seen = {self.built.model.digest}
        for link, label in _REFERENCES.items():
            version = versions.at(link)
            if version and (old := versions.manifest(version)):
                if (digest := old["model"].get("digest")) in versions.withdrawn():
                    continue  # A baseline that was rolled back sets no standard.
                if digest not in seen:
                    seen.add(digest)
                    yield label, version, old
                elif self.settings.mode == "warn":
                    return  # Any warning was given when this model was published.

    def _compare(
        self, versions: Versions, label: str, version: str, old: Manifest
    ) -> tuple[StageResult | None, list[str]]:
        against = f"against the {label} version {version}"
        try:
            model = self._fetch(versions, version, old)
            before = Provenance.model_validate(old.get("provenance"))
            report = self._measure(model)
        except (ValidationError, _UnusableError) as error:
            reason = "its manifest is of another format" if isinstance(error, ValueError) else error
            return None, [f"not compared {against}: {reason}"]
        now = Provenance.model_validate(self.manifest["provenance"])
        stage, change = first_difference(before, now)
        row = StageResult.of_gate(f"vs {label}", report)
        cause = f"{against}, {report.cause}. The first stage that differs is {stage}: {change}"
        if "latency" in report.failures and (worst := costliest(before, now)) and worst.id != stage:
            cause += f". The most time was added at {worst.id}"
        facts = {"version": version, "first_difference": stage, "change": change}
        update = {
            "cause": report.cause and cause,
            "facts": facts,
            "size_bytes": self.built.model.size_bytes,
        }
        warnings = [f"{against}, {warning}" for warning in report.warnings]
        if self.settings.mode == "warn" and report.cause:
            warnings.append(cause)
            update["verdict"] = "pass"
        return row.model_copy(update=update), warnings

    def _fetch(self, versions: Versions, version: str, old: Manifest) -> Artifact:
        spare = self.workspace.scratch / self.built.result.target / version
        folder = versions.volume.fetch(versions.place(version), spare)
        described = dict(old["model"])
        model = Artifact.model_validate({"path": folder / described.pop("file", ""), **described})
        if not matches(folder, old):
            raise _UnusableError("its files are damaged")
        return model

    def _measure(self, old: Artifact) -> GateReport:
        new, most = self.built.model, self.settings.max_growth
        size = Check(
            name="size",
            unit="MB",
            baseline=old.size_bytes / 1e6,
            candidate=new.size_bytes / 1e6,
            limit=most * old.size_bytes / 1e6,
        )
        if _interface(old) != _interface(new):
            report = GateReport(
                warnings=("its inputs or outputs changed, so only size is compared",)
            )
        else:
            report = self._run_both(old)
        failures = dict(report.failures)
        if size.exceeded:
            growth = new.size_bytes / old.size_bytes
            failures["size"] = f"it is {growth:.2f} times as large, and may be {most:g} times"
        return report.model_copy(update={"failures": failures, "checks": (size,)})

    def _run_both(self, old: Artifact) -> GateReport:
        outcomes, new = self.built.outcomes, self.built.model
        last = next((o for o in reversed(outcomes) if not o.step.stage.ends_chain), outcomes[-1])
        gate = last.step.gate.without_absolute_budgets()
        warned = self.settings.mode == "warn" and gate.latency == "enforce"
        timed = Budget(
            settings=gate.model_copy(update={"outputs": "off"}),
            latency="warn" if warned else gate.latency,
            max_ratio=self.settings.max_ratio,
        )
        comparison = Comparison(old, new, new.signature, timed, self.feeds.calibration)
        report = GateReport() if gate.latency == "off" else self._gate(comparison)
        failures, warnings = dict(report.failures), report.warnings
        if warned and any(t.one_place and t.decision == "fail" for t in report.timings):
            failures["latency"], warnings = "; ".join(warnings), ()
        fidelity = None
        if (verify := _scoring(last)) and (data := self.feeds.evaluation):
            budget = Budget(
                settings=gate,
                latency="off",
                max_ratio=1,
                lossy=True,
                verify=verify,
                scores_only=True,
            )
            scored = replace(comparison, budget=budget, feed=data, evaluation=True)
            fidelity = self._gate(scored).fidelity
            if fidelity and (name := fidelity.metric):
                most = self.settings.max_drop
                most = metric_named(name).max_drop if most is None else most
                if excess := fidelity.scores[name].excess(name, most):
                    failures["metric"] = excess
        update = {"failures": failures, "warnings": warnings, "fidelity": fidelity}
        return report.model_copy(update=update)

    def _gate(self, comparison: Comparison) -> GateReport:
        target = self.built.result.target
        log = self.workspace.log("regression", target)
        try:
            return self.workspace.monitor.perform(
                f"{target}: regression gate", lambda: run_gate(self.workspace, comparison, log)[0]
            )
        except StageError as error:
            if self.settings.mode == "enforce" or isinstance(error, HaltingError):
                raise
            raise _UnusableError(str(error)) from None


class _UnusableError(Exception):
    """An earlier version cannot be compared with, which is no fault of the new one."""


def _interface(model: Artifact) -> list[tuple[object, ...]]:
    """Lists the inputs and outputs without their encodings, which follow the calibration."""
    specs = (*model.signature.inputs, *model.signature.outputs)
    return [(spec.name, spec.dtype, spec.shape) for spec in specs]


def _scoring(last: Outcome) -> VerifyOptions | None:
    """`verify`'s options, if it scored the model against labels."""
    options, fidelity = last.step.options, last.report.fidelity if last.report else None
    if not isinstance(options, VerifyOptions) or options.metric in _OF_RAW_OUTPUTS:
        return None
    return options if fidelity and fidelity.metric else None


def _stopped(
    result: BuildResult, stage: str, cause: str, comparison: StageResult | None = None
) -> BuildResult:
    verdict = comparison.verdict if comparison else "fail"
    rows = result.stages
    if stage not in (row.id for row in rows):  # The loading of the source has no row of its own.
        rows = (StageResult(id=stage, verdict=verdict), *rows)
    update = {"verdict": verdict, "cause": cause, "failed_checks": ("regression",)}
    return result.model_copy(
        update={
            "status": STATUS_OF[verdict],
            "stopped_at": stage,
            "stages": tuple(r.model_copy(update=update) if r.id == stage else r for r in rows),
        }
    )
