"""Tries the repairs that a step's symptoms call for, and keeps those that the gate finds better."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

from gatecast.engine.chain import ChainRunner
from gatecast.engine.outcome import Outcome
from gatecast.gate.budget import WORTHWHILE
from gatecast.repairs import all_repairs
from gatecast.repairs.measured import CLOSE_ENOUGH, next_points, unchosen
from gatecast.repairs.repair import Evidence, Repair
from gatecast.steps import Step, Steps, position
from gatecast.system.errors import HaltingError
from gatecast_stages.errors import InputError

WORTHWHILE_DB = 0.5
_OF_ONE_CANDIDATE = ("runs", "outputs", "latency")
"""The checks that another candidate of the same search may pass."""
_BEYOND_REPAIR = (InputError, HaltingError)


@dataclass(frozen=True)
class Trial:
    """A chain, run as far as one of its steps."""

    steps: Steps
    outcomes: list[Outcome]

    @property
    def last(self) -> Outcome:
        return self.outcomes[-1]


def search(runner: ChainRunner, target: str, steps: Steps, step: Step) -> tuple[Trial, list[Trial]]:
    """The best trial of one step, and all that were made."""

    def attempt(chain: Steps) -> Trial:
        return Trial(chain, runner.attempt(target, chain[: position(chain, step.id) + 1]))

    searching = step.gate.repair and step.gate.repairs is None
    untried = [repair for repair in all_repairs() if searching and repair.fits(step)]
    earlier = steps[: position(steps, step.id)]
    while earlier and earlier[-1].prepares:
        earlier = earlier[:-1]
    model = runner.attempt(target, earlier)[-1].after.model if earlier else runner.source.model
    foreseen = [
        repair for repair in untried if repair.foreseen(model) and repair.foreseen_in(steps)
    ]
    untried = [repair for repair in untried if repair not in foreseen]
    while True:
        best = attempt(reduce(lambda chain, repair: repair.apply(chain, step.id), foreseen, steps))
        # A rewrite of ours that breaks on this graph must not cost the user the build.
        sound = [repair for repair in foreseen if repair.name != best.last.step.id]
        if sound == foreseen or isinstance(best.last.error, HaltingError):
            break
        foreseen = sound
    trials = [best]
    note, noted = runner.workspace.monitor.note, None
    deadline = time.monotonic() + step.gate.repair_seconds
    while best.last.step.id == step.id and not isinstance(best.last.error, _BEYOND_REPAIR):
        evidence = _evidence(best.last)
        if not (proposal := next((r for r in untried if r.symptom(evidence)), None)):
            break
        if time.monotonic() > deadline:
            note(f"{target}: {step.id}: repair_seconds are up before {proposal.name} was tried")
            break
        untried.remove(proposal)
        if (cause := best.last.row().cause) and cause != noted:
            note(f"{target}: {step.id}: {(noted := cause)}")
        note(f"{target}: {step.id}: trying {proposal.name}, since {proposal.reason}")
        chain = proposal.apply(tuple(map(unchosen, best.steps)), step.id, evidence)
        for trial in _along_the_frontier(attempt, chain):
            trials.append(trial)
            if isinstance(trial.last.error, HaltingError):
                return trial, trials
            if trial.last.step.id == step.id and is_better(trial.last, best.last, proposal):
                best = trial
    return best, trials


def _along_the_frontier(attempt: Callable[[Steps], Trial], steps: Steps) -> Iterator[Trial]:
    """Tries a chain. While the gate refuses what its search chose, it tries the next candidates."""
    yield (trial := attempt(steps))
    row = trial.last.row()
    check = next((name for name in _OF_ONE_CANDIDATE if name in row.failed_checks), None)
    for other in next_points(trial.last.step, row.facts, check) if check else ():
        yield (trial := attempt(tuple(other if s.id == other.id else s for s in steps)))
        if {check, "runs"}.isdisjoint(trial.last.row().failed_checks):
            return


def _evidence(outcome: Outcome) -> Evidence:
    step, searched = outcome.step, bool(getattr(outcome.step.options, "recover", None))
    return Evidence(
        outcome.before.model,
        outcome.report,
        _goal(step),
        outcome.error,
        mode=step.mode,
        short_of_aim=_is_short_of_aim(outcome),
        searched=searched,
    )


def _is_short_of_aim(outcome: Outcome) -> bool:
    timing = outcome.report.worst if outcome.report else None
    return bool(
        timing and outcome.comparison and outcome.comparison.budget.misses_aim(timing.ratio)
    )


def is_better(new: Outcome, old: Outcome, repair: Repair) -> bool:
    """A right model beats a fast one."""
    stayed_float = new.report is not None and "weights" in new.report.failures
    if stayed_float or (old.after.model.quantized and not new.after.model.quantized):
        return False  # A float model would be published under a quantized target's name.
    if _faults(new) != _faults(old):
        return _faults(new) < _faults(old)
    # A model that arrives quantized is left as it is by the step, but not by a rewrite before it.
    same = new.after.model.digest == old.after.model.digest
    if new.error or same or (new.changed_nothing and not old.changed_nothing):
        return False
    if repair.for_accuracy:
        gain, enough = _closeness(new) - _closeness(old), -10 * math.log10(CLOSE_ENOUGH)
        if gain > WORTHWHILE_DB or (gain < 0 and _closeness(new) < enough):
            return gain > 0
    one, other = new.row(), old.row()
    if _goal(new.step) == "size" and new.verdict == "pass":
        return (one.size_bytes or 0) <= (other.size_bytes or 0) / WORTHWHILE
    # A gate whose models run in two places gives no ratio.
    mine, theirs = (row.ratio or row.latency_ms for row in (one, other))
    return mine is None or theirs is None or mine < WORTHWHILE * theirs


def _goal(step: Step) -> str | None:
    return getattr(step.options, "goal", None)


def _faults(outcome: Outcome) -> tuple[bool, ...]:
    failed = set(outcome.report.failures) if outcome.report else set()
    broken = bool(outcome.error) or bool(failed & {"runs", "signature", "weights"})
    return (
        broken,
        "outputs" in failed,
        bool(failed),
        outcome.verdict != "pass",
        _is_short_of_aim(outcome),
    )


def _closeness(outcome: Outcome) -> float:
    """Gives the decibels by which the worst output's noise stays under its budget."""
    fidelity = outcome.report.fidelity if outcome.report else None
    outputs = fidelity.outputs.values() if fidelity else ()
    return -10 * math.log10(max((output.noise for output in outputs), default=1) + 1e-12)
