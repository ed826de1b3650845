"""Builds one target, and searches for repairs where a step needs them."""

from dataclasses import dataclass

from gatecast.monitor import Monitor
from gatecast.outcome import Outcome
from gatecast.planning.steps import Chain, Step, Steps, position
from gatecast.repairs import all_repairs
from gatecast.repairs.repair import Evidence, Repair
from gatecast.result import STATUS_OF, Attempt, BuildResult, StageResult
from gatecast.stepping import Stepper
from gatecast_stages.artifact import Artifact
from gatecast_stages.errors import InputError

WORTHWHILE = 0.97
"""Between two attempts that pass, a repair has to gain more than timing noise can."""


@dataclass(frozen=True)
class Trial:
    """A chain, run as far as one of its steps."""

    steps: Steps
    outcomes: list[Outcome]

    @property
    def last(self) -> Outcome:
        return self.outcomes[-1]


@dataclass(frozen=True)
class Built:
    result: BuildResult
    model: Artifact
    outcomes: list[Outcome]


def build(stepper: Stepper, chain: Chain, monitor: Monitor) -> Built:
    steps, searches = chain.steps, {}
    for step, following in zip(chain.steps, (*chain.steps[1:], None), strict=True):
        if step.kind == "calibrate" and following and following.mode:
            continue  # It runs with `quantize`, whose repairs may first change the graph.
        best, searches[step.id] = _search(stepper, chain.target, steps, step, monitor)
        steps = best.steps
        if best.last.verdict != "pass":
            break
    if best.last.verdict != "pass":
        from gatecast.explaining import explained

        best = Trial(best.steps, explained(stepper, chain.target, best.outcomes))
    idle = {o.step.id for o in best.outcomes if o.step.serves and o.changed_nothing and not o.error}
    shown = [outcome for outcome in best.outcomes if outcome.step.id not in idle]
    status, model = STATUS_OF[best.last.verdict], best.last.after.model
    result = BuildResult(
        target=chain.target,
        status=status,
        candidate=model.path if status in ("rejected", "inconclusive") else None,
        stopped_at=None if status == "passed" else best.last.step.id,
        warnings=tuple(warning for outcome in shown for warning in outcome.warnings),
        stages=tuple(_row(o, searches.get(o.step.id, []), idle) for o in shown),
    )
    return Built(result, model, shown)


def _search(
    stepper: Stepper, target: str, steps: Steps, step: Step, monitor: Monitor
) -> tuple[Trial, list[Trial]]:
    """The best trial of one step, and all that were made."""

    def attempt(chain: Steps) -> Trial:
        return Trial(chain, stepper.attempt(target, chain[: position(chain, step.id) + 1]))

    searching = step.gate.repair and step.gate.repairs is None
    untried = [repair for repair in all_repairs() if searching and repair.fits(step)]
    earlier = steps[: position(steps, step.id)]
    while earlier and earlier[-1].kind == "calibrate":
        earlier = earlier[:-1]
    model = stepper.attempt(target, earlier)[-1].after.model if earlier else stepper.source
    for repair in [repair for repair in untried if repair.foreseen(model)]:
        steps = repair.apply(steps, step.id)
        untried.remove(repair)
    trials = [best := attempt(steps)]
    while proposal := _propose(untried, best.last, step):
        untried.remove(proposal)
        if cause := best.last.row().cause:
            monitor.note(f"{target}: {step.id}: {cause}")
        monitor.note(f"{target}: {step.id}: trying {proposal.name}, since {proposal.reason}")
        trials.append(trial := attempt(proposal.apply(best.steps, step.id)))
        if trial.last.step.id == step.id and _better(trial.last, best.last):
            best = trial
    return best, trials


def _propose(repairs: list[Repair], outcome: Outcome, step: Step) -> Repair | None:
    if outcome.step.id != step.id or isinstance(outcome.error, InputError):
        return None
    evidence = Evidence(outcome.before.model, outcome.report)
    return next((repair for repair in repairs if repair.symptom(evidence)), None)


def _better(new: Outcome, old: Outcome) -> bool:
    """A right model beats a fast one."""

    def faults(outcome: Outcome) -> tuple[bool, ...]:
        failed = set(outcome.report.failures) if outcome.report else set()
        broken = bool(outcome.error) or bool(failed & {"runs", "signature"})
        return broken, "outputs" in failed, bool(failed), outcome.verdict != "pass"

    if faults(new) != faults(old):
        return faults(new) < faults(old)
    ratio, best = new.row().ratio, old.row().ratio
    return not new.error and (ratio is None or best is None or ratio < WORTHWHILE * best)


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
