"""Takes a model through a chain: each step's stage, and then its gate."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Thread

from gatecast.config.gate_settings import GateSettings
from gatecast.engine import run_stage
from gatecast.engine.feeds import Feeds, start_hashing
from gatecast.engine.outcome import Outcome, State
from gatecast.engine.run_stage import Imports, Produced, Work, produce
from gatecast.gate.budget import budget_for
from gatecast.gate.comparison import Comparison
from gatecast.gate.report import GateReport
from gatecast.measuring.ahead import Ahead
from gatecast.measuring.placement import place
from gatecast.measuring.run_gate import BaselineError, run_gate
from gatecast.planning.drafts import reads_source
from gatecast.planning.plan import Plan
from gatecast.steps import Chain, Step, Steps, all_stages
from gatecast.system.errors import storage_error
from gatecast.system.hashing import digest_of
from gatecast.workers.toolchains import Toolchain
from gatecast.workers.workspace import Workspace
from gatecast_stages.artifact import Artifact, Traits
from gatecast_stages.errors import GatecastError, InputError


class Stepper:
    """Remembers each outcome, so that targets and repair attempts share their common steps."""

    def __init__(self, plan: Plan, workspace: Workspace, refresh: bool = False) -> None:
        """Loads the source model."""
        self.plan, self.workspace = plan, workspace
        self._outcomes: dict[str, Outcome] = {}
        self._verifying: Chain | None = None
        self._ahead: Ahead | None = None
        load = plan.load.with_options(refresh=refresh)
        produced = workspace.monitor.perform(load.id, partial(self._load, load))
        assert produced.model
        if produced.model.format == "pytorch":  # Each process builds the module from its code.
            workspace.watch(map(str, run_stage.own_reads(workspace.folder, produced.record)))
        signature = produced.record.product.signature or produced.model.signature
        self.source = produced.model.model_copy(update={"signature": signature})
        self.traits = produced.record.product.traits or Traits()
        self.warnings = produced.record.product.warnings
        self.feeds = Feeds(plan, workspace, self.source, self.traits)

    @contextmanager
    def looking_ahead(self, chain: Chain) -> Iterator[None]:
        """While this chain's stages run, an idle core may prepare its `verify`."""
        self._verifying = chain
        try:
            yield
        finally:
            ahead, self._verifying, self._ahead = self._ahead, None, None
            if ahead:
                ahead.drop()
        if ahead:  # Not after an interrupt, which must not wait for an import.
            ahead.finish()

    def attempt(self, target: str, steps: Steps) -> list[Outcome]:
        """The outcomes up to the first one that does not pass."""
        outcomes: list[Outcome] = []
        state, origin, key = State(self.source, self.source), self.source, ""
        for index, step in enumerate(steps):
            key = digest_of(key, repr(replace(step, repairs=())))
            if key not in self._outcomes:
                self._outcomes[key] = self._take(target, step, steps[:index], state, origin)
            outcomes.append(replace(self._outcomes[key], step=step))
            if outcomes[-1].verdict != "pass":
                break
            state = outcomes[-1].after
            origin = state.model if state.model.format == self.source.format else origin
        return outcomes

    def _load(self, step: Step) -> Produced:
        """The calibration data is hashed while the first worker starts."""
        hashing: list[Thread] = []

        def on_miss() -> Imports:
            if self.plan.calibration:
                hashing.append(start_hashing(self.plan.calibration))
            return self._imports_from(step)

        produced = produce(self.workspace, Work(step), log_of(self.workspace, step), on_miss)
        for thread in hashing:
            thread.join()
        return produced

    def _take(
        self, target: str, step: Step, earlier: Steps, state: State, origin: Artifact
    ) -> Outcome:
        """`origin` is the latest model in the source's own format."""
        monitor, name = self.workspace.monitor, f"{target}: {step.id}"
        outcome = Outcome(step, state, state, log_of(self.workspace, step, target))
        try:
            if step.stage.run:
                outcome = monitor.perform(name, partial(self._stage, outcome, origin))
            return monitor.perform(f"{name} gate", partial(self._gate, outcome, earlier))
        except GatecastError as error:
            return replace(outcome, error=error)
        except OSError as error:
            return replace(outcome, error=storage_error(error, self.workspace.store.root))

    def _stage(self, outcome: Outcome, origin: Artifact) -> Outcome:
        step, state = outcome.step, outcome.before
        feed = self.feeds.read_by(step)
        source = {"source": origin.digest} if reads_source(step.stage) else {}
        work = Work(step, state.model, feed, {**state.sides, **source})
        produced = produce(self.workspace, work, outcome.log, partial(self._on_miss, step))
        if produced.model is None:
            state = replace(state, sides={**state.sides, step.kind: str(produced.record.digest)})
        elif produced.model.digest != state.model.digest:
            state = State(produced.model, state.baseline)
        return replace(outcome, produced=produced, after=state)

    def _gate(self, outcome: Outcome, earlier: Steps) -> Outcome:
        step, before, model = outcome.step, outcome.before, outcome.after.model
        verify = step.kind == "verify"
        baseline = self.source if verify else before.model if step.serves else before.baseline
        asked = outcome.produced.record.product.signature if outcome.produced else None
        changed = model.digest != baseline.digest
        bound = step.gate.has_absolute_budgets and not step.serves
        if not verify and not (step.stage.gives and (changed or bound)):
            return outcome
        evaluation = self.feeds.evaluation if verify else None
        expected = asked or before.model.signature
        comparison = Comparison(
            baseline,
            model,
            expected,
            budget_for(step, earlier, baseline, model, self.traits.classifier),
            evaluation or self.feeds.calibration,
            evaluation=bool(evaluation),
            inspect=not step.serves,
        )
        comparison = replace(comparison, earlier=self._reports_on(comparison))
        began = time.monotonic()
        like_source = baseline.digest == self.source.digest or self._kept_exact(earlier)
        if self._ahead and like_source and comparison.budget.lossy:
            with self.workspace.ledger.charging("gates"):
                self._ahead.finish()
            if baseline.digest != self.source.digest:
                known = self._ahead.outputs_on(comparison.recording)
                comparison = replace(comparison, source_outputs=known)
        try:
            report, cached = run_gate(self.workspace, comparison, outcome.log)
        except BaselineError as error:
            if baseline.digest != self.source.digest:
                raise
            raise InputError(f"the source model does not run: {error.reason}") from None
        outcome = replace(outcome, gate_seconds=0 if cached else time.monotonic() - began)
        # Formats lose the names of free dimensions, and none of them holds an encoding.
        model = model.model_copy(update={"signature": expected})
        after = State(
            model,
            before.baseline if step.serves else model,
            outcome.after.sides,
            report.timings[0].candidate_ms if report.timings else None,
        )
        return replace(
            outcome, after=after, comparison=comparison, report=report, timing_cached=cached
        )

    def _kept_exact(self, steps: Steps) -> bool:
        """Whether these are float stages without code of the user's, held to the full standard."""
        standard = GateSettings().min_sqnr_db
        return not self.source.quantized and all(
            not (step.mode or step.options.code_fields)
            and step.gate.outputs != "off"
            and step.gate.min_sqnr_db >= standard
            for step in steps
        )

    def _reports_on(self, comparison: Comparison) -> tuple[GateReport, ...]:
        return tuple(
            earlier.report
            for earlier in self._outcomes.values()
            if earlier.report and earlier.comparison and comparison.repeats(earlier.comparison)
        )

    def _on_miss(self, step: Step) -> Imports:
        chain, self._verifying = self._verifying, None
        if chain and (comparison := self._foreseen(chain)):
            log = log_of(self.workspace, self.plan.load)
            self._ahead = Ahead(self.workspace, comparison, log)
        return self._imports_from(step)

    def _foreseen(self, chain: Chain) -> Comparison | None:
        """The source's side of `verify`, where that is worth starting on and has a bounded cost."""
        source, plan = self.source, self.plan
        place = next((n for n, step in enumerate(chain.steps) if step.kind == "verify"), None)
        ready = plan.calibration and plan.calibration.kind in ("images", "arrays")
        if place is None or not ready or plan.evaluation:
            return None
        verify, earlier = chain.steps[place], chain.steps[:place]
        budget = budget_for(verify, earlier, source, source, self.traits.classifier)
        if not budget.lossy or budget.settings.outputs == "off":
            return None
        comparison = Comparison(source, source, source.signature, budget, self.feeds.calibration)
        return comparison if comparison.has_room else None

    def _imports_from(self, current: Step) -> Imports:
        """All that the plan needs from this step on."""
        workspace, wanted = self.workspace, defaultdict[Toolchain, list[str]](list)
        for chain in self.plan.chains:
            ids = [step.id for step in chain.steps]
            for step in chain.steps[ids.index(current.id) if current.id in ids else 0 :]:
                if step.stage.run:
                    wanted[workspace.toolchain(step.stage.toolchain)] += run_stage.modules_for(step)
                if step.mode == "static" and step.gate.repair:  # It nearly always gets a rewrite.
                    for stage in all_stages():
                        if (stage.kind, stage.takes) == ("rewrite", step.stage.takes):
                            wanted[workspace.toolchain(stage.toolchain)].append(stage.run)
                if step.stage.gives:
                    where = place(workspace, step.stage.gives, step.gate.runtime)
                    wanted[where.toolchain] += where.modules
        return wanted


def log_of(workspace: Workspace, step: Step, target: str = "source") -> Path:
    return workspace.logs / f"{target}-{step.id}.log"
