"""Builds one target, and searches for repairs where a step needs them."""

from dataclasses import dataclass, replace

from gatecast.engine.advice import advice, loading_warnings
from gatecast.engine.chain import ChainRunner
from gatecast.engine.explanation import explained
from gatecast.engine.next_step import next_step
from gatecast.engine.outcome import Outcome
from gatecast.engine.repair_search import Trial, search
from gatecast.gate.budget import STATIC
from gatecast.gate.diagnosis import refusal_warnings
from gatecast.gate.outputs import EvidenceError
from gatecast.measuring.placement import left_behind
from gatecast.planning.routes import detours, route_through
from gatecast.repairs.precision import may_choose
from gatecast.result import STATUS_OF, Attempt, BuildResult, StageResult
from gatecast.steps import Chain, Steps, position
from gatecast.system.errors import HaltingError
from gatecast_stages.artifact import Artifact
from gatecast_stages.errors import InputError, reason_of
from gatecast_stages.messages.measurements import Loaded


@dataclass(frozen=True)
class Built:
    result: BuildResult
    model: Artifact
    outcomes: list[Outcome]

    @property
    def starts(self) -> list[Loaded]:
        """Each model that a gate has loaded, which says in what runtime and where."""
        return [start for o in self.outcomes if o.report for start in o.report.starts]

    @property
    def verified(self) -> Outcome | None:
        """The last `verify` that came to a report."""
        return next((o for o in reversed(self.outcomes) if o.step.verifies and o.report), None)


@dataclass(frozen=True)
class _Run:
    """A chain, run as far as it passes."""

    best: Trial
    searches: dict[str, list[Trial]]


def build(runner: ChainRunner, chain: Chain, explain: bool = True) -> Built:
    """Builds by the planned route. Where one of its conversions fails, it tries the others.
    Where bfloat16 was its own choice and a later gate refuses that, it builds in float32.

    Without `explain`, no time is spent on the evidence for a failure.
    """
    run, warnings = _by_any_route(runner, chain)
    if in_float32 := _without_bfloat16(chain, run.best):
        refusal = f"{run.best.last.step.id} refused bfloat16: {_cause(run)}"
        runner.workspace.monitor.note(f"{chain.target}: {refusal}. Trying float32")
        run, warnings = _by_any_route(runner, chain := in_float32)
        warnings.append(f"{refusal}. The model computes in float32 instead")
    if explain and run.best.last.verdict != "pass":
        outcomes = explained(runner, chain.target, run.best.outcomes)
        run = _Run(Trial(run.best.steps, outcomes), run.searches)
    return _built(runner, chain, run, warnings)


def _without_bfloat16(chain: Chain, trial: Trial) -> Chain | None:
    """Gives the chain in float32, if it failed after a step that was free to choose bfloat16."""
    if trial.last.verdict != "fail" and not isinstance(trial.last.error, EvidenceError):
        return None
    changed = {outcome.step.id for outcome in trial.outcomes[:-1] if not outcome.changed_nothing}
    steps = tuple(
        step.with_options(compute="float32") if may_choose(step) and step.id in changed else step
        for step in chain.steps
    )
    return replace(chain, steps=steps) if steps != chain.steps else None


def _by_any_route(runner: ChainRunner, chain: Chain) -> tuple[_Run, list[str]]:
    planned = _run(runner, chain)
    if not (route := _failed_route(planned.best.last, chain.steps)):
        return planned, []
    first = _failure(route, planned)
    failures = {first: planned}
    for steps in detours(chain.steps, route):
        other = route_through(steps, steps[position(chain.steps, route[0].id)].id)
        runner.workspace.monitor.note(f"{chain.target}: {[*failures][-1]}. Trying {_named(other)}")
        run = _run(runner, Chain(chain.target, steps))
        passed = (outcome.step.id for outcome in run.best.outcomes if outcome.verdict == "pass")
        if other[-1].id in passed or run.best.last.verdict == "inconclusive":
            return run, [f"{first}. The model went by {_named(other)} instead"]
        failures[_failure(other, run)] = run
    # A model that the gate has rejected tells more than a converter's error does.
    shown = next((run for run in failures.values() if run.best.last.verdict == "fail"), planned)
    return shown, [text for text, run in failures.items() if run is not shown]


def _failed_route(last: Outcome, steps: Steps) -> Steps:
    """Gives the route at which a run stopped, if another route could do better."""
    id = last.step.id if last.step.stage.converts else last.step.serves
    hopeless = isinstance(last.error, InputError | HaltingError)
    if not id or hopeless or last.verdict not in ("error", "fail"):
        return ()
    return route_through(steps, id)


def _named(route: Steps) -> str:
    return ", ".join(str(step.stage.via) for step in route)


def _failure(route: Steps, run: _Run) -> str:
    return f"the route by {_named(route)} failed: {_cause(run)}"


def _cause(run: _Run) -> str:
    return reason_of(run.best.last.row().cause).rstrip(". ")


def _run(runner: ChainRunner, chain: Chain) -> _Run:
    steps, searches = chain.steps, {}
    for step, following in zip(chain.steps, (*chain.steps[1:], None), strict=True):
        if step.prepares and following and following.mode:
            continue  # It runs with `quantize`, whose repairs may first change the graph.
        best, searches[step.id] = search(runner, chain.target, steps, step)
        steps = best.steps
        if best.last.verdict != "pass":
            break
    return _Run(best, searches)


def _built(runner: ChainRunner, chain: Chain, run: _Run, warnings: list[str]) -> Built:
    best, searches = run.best, run.searches
    idle = {o.step.id for o in best.outcomes if o.step.serves and o.changed_nothing and not o.error}
    shown = [outcome for outcome in best.outcomes if outcome.step.id not in idle]
    rows = tuple(_row(outcome, searches.get(outcome.step.id, []), idle) for outcome in shown)
    status, model = STATUS_OF[best.last.verdict], best.last.after.model
    result = BuildResult(
        target=chain.target,
        status=status,
        candidate=model.path if status in ("rejected", "inconclusive") else None,
        stopped_at=None if status == "passed" else best.last.step.id,
        warnings=(
            *(f"load: {text}" for text in runner.source.warnings),
            *runner.source.feeds.warnings,
            *(warning for outcome in shown for warning in outcome.warnings),
            *(refusal_warnings(model) if status == "passed" else ()),
            *(loading_warnings(model) if status == "passed" else ()),
            *(left_behind(model.format, best.last.step.gate.runtime) if status == "passed" else ()),
            *warnings,
        ),
        stages=rows,
        advice=advice(rows, [outcome.step for outcome in shown]),
        next_step=None if status == "passed" else next_step(runner.source, chain, best.last),
    )
    return Built(result, model, shown)


def _row(outcome: Outcome, trials: list[Trial], idle: set[str]) -> StageResult:
    row = outcome.row()
    update: dict[str, object] = {"repairs": tuple(r for r in row.repairs if r not in idle)}
    tried = [trial.last.row() for trial in trials]
    facts = update["facts"] = dict(row.facts)
    timing = outcome.report.worst if outcome.report and row.verdict == "pass" else None
    if timing and outcome.comparison and outcome.step.mode == "static" and timing.ratio > STATIC:
        facts["size_ratio"] = (
            outcome.after.model.size_bytes / outcome.comparison.baseline.size_bytes
        )
    searches = [one.facts["trade_offs"] for one in tried if "trade_offs" in one.facts]
    if searches and "remedies" in facts and "trade_offs" not in facts:
        facts["trade_offs"] = [one | {"chosen": False} for one in searches[-1]]
    if tried[1:]:
        fields = set(Attempt.model_fields)
        update["attempts"] = tuple(Attempt(**r.model_dump(include=fields)) for r in tried)
        if row.verdict == "pass" and tried[0].verdict != "pass" and row.repairs:
            update |= {"verdict": "repaired", "cause": tried[0].cause}
    return row.model_copy(update=update)
