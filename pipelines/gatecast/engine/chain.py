"""Takes a model through a chain: each step's stage, and then its gate."""

import time
from dataclasses import replace
from functools import partial
from typing import Self

from gatecast.engine.comparisons import comparison_for, foreseen_verify
from gatecast.engine.outcome import Outcome, State
from gatecast.engine.run_stage import Work, run_stage, stored
from gatecast.engine.source import LoadedSource
from gatecast.engine.toolchains import imports_from
from gatecast.gate.comparison import Comparison
from gatecast.gate.outputs import check_evidence, check_findings, check_labels
from gatecast.gate.report import GateReport
from gatecast.gate.weights import check_worth_calibrating, judge_weights
from gatecast.measuring.ahead import Ahead
from gatecast.measuring.run_gate import BaselineError, run_gate
from gatecast.steps import Steps
from gatecast.system.errors import storage_error
from gatecast.system.hashing import digest_of
from gatecast.workers.workspace import Workspace
from gatecast_stages.artifact import Artifact
from gatecast_stages.errors import GatecastError, InputError
from gatecast_stages.messages.verification import Fidelity


class ChainRunner:
    """Runs chains on one source. Targets and repair attempts share the steps that they have in
    common, since it remembers each outcome."""

    def __init__(self, source: LoadedSource, workspace: Workspace) -> None:
        self.source, self.workspace = source, workspace
        self._outcomes: dict[str, Outcome] = {}
        self._ahead = Ahead(workspace, partial(foreseen_verify, source))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, interruption: object, *_: object) -> None:
        self._ahead.drop(wait=not interruption)

    def attempt(self, target: str, steps: Steps) -> list[Outcome]:
        """Gives the outcomes up to the first one that does not pass."""
        outcomes: list[Outcome] = []
        origin, key = self.source.model, ""
        state = State(origin, origin)
        for index, step in enumerate(steps):
            last, key = key, digest_of(key, repr(replace(step, repairs=())))
            if key not in self._outcomes:
                blank = Outcome(step, state, state, self.workspace.log(step.id, target))
                self._outcomes[key] = self._take(target, blank, steps[:index], origin)
            outcomes.append(replace(self._outcomes[key], step=step))
            if outcomes[-1].verdict != "pass":
                break
            if step.serves and outcomes[-1].changed_nothing:
                key = last  # The steps after an idle rewrite are those of the chain without it.
            state = outcomes[-1].after
            origin = state.model if state.model.format == origin.format else origin
        return outcomes

    def _take(self, target: str, outcome: Outcome, earlier: Steps, origin: Artifact) -> Outcome:
        """Runs one step. `origin` is the latest model in the source's own format."""
        monitor, name = self.workspace.monitor, f"{target}: {outcome.step.id}"
        try:
            if outcome.step.stage.run:
                outcome = monitor.perform(name, partial(self._stage, outcome, origin))
            outcome = monitor.perform(f"{name} gate", partial(self._gate, outcome, earlier))
            return _with_weights_judged(outcome) if outcome.step.stage.quantizes else outcome
        except GatecastError as error:
            return replace(outcome, error=error)
        except OSError as error:
            return replace(outcome, error=storage_error(error, self.workspace.store.root))

    def _stage(self, outcome: Outcome, origin: Artifact) -> Outcome:
        step, state, workspace = outcome.step, outcome.before, self.workspace
        if step.kind == "calibrate":
            check_worth_calibrating(state.model)
        source = {"source": origin.digest} if step.stage.from_source else {}
        if getattr(step.options, "recover", None) and state.baseline.digest != state.model.digest:
            source["baseline"] = state.baseline.digest  # A search times against what the gate does.
        work = Work(step, state.model, self.source.feeds.read_by(step), {**state.sides, **source})
        if not (produced := stored(workspace, work)):
            self._ahead.start()
            later = imports_from(self.source.plan, workspace, step.id)
            produced = run_stage(workspace, work, outcome.log, later)
        if produced.model is None:
            state = replace(state, sides={**state.sides, step.kind: str(produced.record.digest)})
        elif produced.model.digest != state.model.digest:
            state = State(produced.model, state.baseline)
        return replace(outcome, produced=produced, after=state)

    def _gate(self, outcome: Outcome, earlier: Steps) -> Outcome:
        model = outcome.after.model
        judged = max((other.samples_of(model) for other in self._outcomes.values()), default=0)
        if not (comparison := comparison_for(self.source, outcome, earlier, judged)):
            return outcome
        reports = tuple(
            other.report
            for other in self._outcomes.values()
            if other.report and other.comparison and comparison.repeats(other.comparison)
        )
        comparison, began = replace(comparison, earlier=reports), time.monotonic()
        self._ahead.finish_for(comparison)
        try:
            report, cached = run_gate(self.workspace, comparison, outcome.log)
        except BaselineError as error:
            if comparison.baseline.digest != self.source.model.digest:
                raise
            raise InputError(f"the source model does not run: {error.reason}") from None
        if report.fidelity:
            gated = replace(outcome, comparison=comparison, report=report)
            if comparison.budget.lossy and any(step.mode for step in (*earlier, outcome.step)):
                self._check_data(comparison, report.fidelity, judged)
            check_evidence(max(judged, gated.samples_of(model)), comparison.budget, model.workload)
        # Formats lose the names of free dimensions, and none of them holds an encoding.
        kept = {"signature": comparison.expected, "endings": comparison.endings}
        model = comparison.candidate.model_copy(update=kept)
        after = State(
            model,
            outcome.before.baseline if outcome.step.serves else model,
            outcome.after.sides,
            report.timings[0].candidate_ms if report.timings else None,
        )
        return replace(
            outcome,
            after=after,
            comparison=comparison,
            report=report,
            timing_cached=cached,
            gate_seconds=0 if cached else time.monotonic() - began,
        )

    def _check_data(self, comparison: Comparison, fidelity: Fidelity, judged: int) -> None:
        """Stops a quantization on data that cannot vouch for it. `judged` samples already have."""
        plan, config = self.source.plan, self.source.plan.project.config
        deferred = plan.verifies_on_evaluation_data and not comparison.evaluation
        if comparison.feed.path and not (judged or deferred):
            check_findings(fidelity)
        pictures = comparison.evaluation and plan.evaluation and plan.evaluation.kind == "images"
        if pictures and (config.data.image or config.architecture):  # A hub's own steps are right.
            check_labels(fidelity)


def _with_weights_judged(outcome: Outcome) -> Outcome:
    """Adds the check of weights. It stands apart, as a step that changed nothing has no gate."""
    report = judge_weights(outcome.report or GateReport(), outcome.after.model, outcome.step.mode)
    return replace(outcome, report=report)
