"""What a repair is, and the changes to a plan that it can make."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from gatecast.gate.report import GateReport
from gatecast.steps import Step, Steps, all_stages, position
from gatecast_stages.artifact import Artifact
from gatecast_stages.errors import GatecastError
from gatecast_stages.options.quantize import QuantizeOptions

Change = Callable[[Steps, int], Steps]
"""From a chain and the position of the step in question to a new chain."""


@dataclass(frozen=True)
class Evidence:
    """What is known of a step that has been tried."""

    model: Artifact
    """The step's input."""
    report: GateReport | None
    """None where the stage itself broke."""
    goal: str | None = None
    error: GatecastError | None = None
    """What broke, where there is no report."""
    mode: str | None = None
    short_of_aim: bool = False
    """Whether it is slower than its budget aims for, which counts as a failed `latency`."""
    searched: bool = False
    """Whether the stage has chosen each layer's precision by a search of its own."""

    @property
    def outside_delegate(self) -> dict[str, int]:
        return self.report.execution.outside if self.report and self.report.execution else {}

    @property
    def stopped(self) -> bool:
        """Whether the stage broke or was rejected."""
        return not self.report or bool(self.report.failures)

    def failed(self, check: str) -> bool:
        short = check == "latency" and self.short_of_aim
        return short or (self.report is not None and check in self.report.failures)


@dataclass(frozen=True)
class Repair:
    name: str
    reason: str
    fits: Callable[[Step], bool]
    """Whether this is the kind of step that it can help."""
    change: Change
    symptom: Callable[[Evidence], bool] = lambda _: False
    """Whether to try it, once the gate has measured the step without it."""
    foreseen: Callable[[Artifact], bool] = lambda _: False
    """Whether the step's input makes it so sure a win that the step is first tried with it."""
    foreseen_in: Callable[[Steps], bool] = lambda _: True
    """The chains in which that holds."""
    tailored: Callable[[Evidence], Change] | None = None
    """For a change that depends on what the gate saw. It replaces `change` during a search."""
    for_accuracy: bool = False
    """Whether it is kept for bringing the outputs closer, even where that costs time."""

    def apply(self, steps: Steps, id: str, evidence: Evidence | None = None) -> Steps:
        change = self.tailored(evidence) if self.tailored and evidence else self.change
        steps = change(steps, position(steps, id))
        return tuple(
            replace(s, repairs=(*s.repairs, self.name)) if s.id == id else s for s in steps
        )


def quantizes(format: str, mode: str) -> Callable[[Step], bool]:
    return lambda step: step.stage.takes == format and step.mode == mode and works_on_graph(step)


def converts_from(format: str) -> Callable[[Step], bool]:
    return lambda step: step.stage.converts and step.stage.takes == format


def works_on_graph(step: Step) -> bool:
    """Whether the step quantizes the graph that it is given, with the options that repairs set."""
    return isinstance(step.options, QuantizeOptions) and step.stage.lossy and not step.stage.via


def has_inner_layers(model: Artifact) -> bool:
    """Whether it has weights in a branch or a loop."""
    return any(weights.nested for weights in model.weights or ())


def may_have(*types: str) -> Callable[[Artifact], bool]:
    """Whether a model has an op of these types, or a branch with layers, which may be opened."""
    return lambda model: has_inner_layers(model) or not model.ops.keys().isdisjoint(types)


def may_use_float(step: Step) -> bool:
    return works_on_graph(step) and not getattr(step.options, "integer_only", False)


def editing_step(edit: Callable[[Step], Step]) -> Change:
    return lambda steps, index: (*steps[:index], edit(steps[index]), *steps[index + 1 :])


def keeping_float(*kinds: str) -> Change:
    return editing_step(lambda step: step.with_more("keep_float", *kinds))


def excluding(*patterns: str) -> Change:
    return editing_step(lambda step: step.with_more("exclude", *patterns))


def inserting_rewrite(name: str, *types: str) -> Change:
    """Inserts a rewrite before the step, and before its calibration, which has to see the result.

    `types` are the op types that it removes. It leaves alone those that the config excludes.
    """

    def change(steps: Steps, index: int) -> Steps:
        step = steps[index]
        excluded = set(types).intersection(getattr(step.options, "exclude", ()))
        if excluded or any(other.id == name for other in steps):
            return steps
        stage = next(s for s in all_stages() if s.via == name and s.takes == step.stage.takes)
        while index and steps[index - 1].prepares:
            index -= 1
        # Its outputs are checked at once. Its speed counts only at the step that it serves.
        gate = step.gate.model_copy(update={"latency": "off"})
        rewrite = Step(name, stage, stage.options(), gate, serves=step.id)
        return (*steps[:index], rewrite, *steps[index:])

    return change


def switching_to(via: str) -> Change:
    def edit(step: Step) -> Step:
        same = (
            s for s in all_stages() if (s.takes, s.gives) == (step.stage.takes, step.stage.gives)
        )
        return replace(step, stage=next(stage for stage in same if stage.via == via))

    return editing_step(edit)
