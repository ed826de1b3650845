"""Builds one target, and searches for repairs where a step needs them."""

from dataclasses import dataclass

from gatecast.engine.advice import advice, cutting_advice
from gatecast.engine.chain import ChainRunner
from gatecast.engine.explanation import explained
from gatecast.engine.outcome import Outcome
from gatecast.engine.repair_search import Trial, search
from gatecast.gate.diagnosis import refusal_warnings
from gatecast.result import STATUS_OF, Attempt, BuildResult, StageResult
from gatecast.steps import Chain
from gatecast_stages.artifact import Artifact


@dataclass(frozen=True)
class Built:
    result: BuildResult
    model: Artifact
    outcomes: list[Outcome]

    @property
    def runtimes(self) -> dict[str, str]:
        """The version of each runtime that a gate has used."""
        names = (name for o in self.outcomes if o.report for name in o.report.runtimes)
        return {name.rpartition(" ")[0]: name.rpartition(" ")[2] for name in names}


def build(runner: ChainRunner, chain: Chain) -> Built:
    steps, searches = chain.steps, {}
    for step, following in zip(chain.steps, (*chain.steps[1:], None), strict=True):
        if step.prepares and following and following.mode:
            continue  # It runs with `quantize`, whose repairs may first change the graph.
        best, searches[step.id] = search(runner, chain.target, steps, step)
        steps = best.steps
        if best.last.verdict != "pass":
            best = Trial(steps, explained(runner, chain.target, best.outcomes))
            break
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
        ),
        stages=rows,
        advice=(
            *advice(rows, [outcome.step for outcome in shown]),
            *cutting_advice(rows[-1], runner.source.cut),
        ),
    )
    return Built(result, model, shown)


def _row(outcome: Outcome, trials: list[Trial], idle: set[str]) -> StageResult:
    row = outcome.row()
    update: dict[str, object] = {"repairs": tuple(r for r in row.repairs if r not in idle)}
    tried = [trial.last.row() for trial in trials]
    if tried[1:]:
        fields = set(Attempt.model_fields)
        update["attempts"] = tuple(Attempt(**r.model_dump(include=fields)) for r in tried)
        if row.verdict == "pass" and tried[0].verdict != "pass":
            update |= {"verdict": "repaired", "cause": tried[0].cause}
    return row.model_copy(update=update)
