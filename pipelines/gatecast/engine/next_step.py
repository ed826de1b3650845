"""Chooses the one thing to do about a build that did not pass.

A step that keeps every promise of the config comes before one that loosens a budget.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass

from gatecast.config.items import items_of
from gatecast.engine.outcome import Outcome
from gatecast.engine.source import LoadedSource
from gatecast.gate.outputs import EvidenceError
from gatecast.gate.report import SPEED_CHECKS, GateReport
from gatecast.result import NextStep
from gatecast.steps import BEST, Chain, all_targets
from gatecast.system.errors import MachineError
from gatecast_stages.catalog import format_named
from gatecast_stages.errors import InputError
from gatecast_stages.options.precision import PrecisionOptions

_SLOW = set(SPEED_CHECKS)
_LIMITS = {"size": "max_size_mb", "memory": "max_memory_mb"}
_HEADROOM = 1.1
"""A raised budget leaves room for a figure that moves between runs."""


def next_step(source: LoadedSource, chain: Chain, last: Outcome) -> NextStep | None:
    failure = _Failure(source, chain, last, last.report or GateReport())
    if isinstance(last.error, EvidenceError):
        in_float = NextStep(reason="To build it in float meanwhile", target=failure.float_target)
        return next(failure.in_float32(), in_float)
    if isinstance(last.error, InputError | MachineError):
        return None  # Their messages end with the remedy.
    if last.verdict == "inconclusive":
        return NextStep(reason="Once the machine is quieter")
    return next(failure.steps(), None)


@dataclass(frozen=True)
class _Failure:
    source: LoadedSource
    chain: Chain
    last: Outcome
    report: GateReport

    def steps(self) -> Iterator[NextStep]:
        """Yields the steps that apply, the best first."""
        step, failed = self.last.step, set(self.report.failures)
        wrong = bool(self.last.error or failed - _SLOW - _LIMITS.keys())
        own_code = step.options.code_fields and step.stage.gives
        if not step.gate.repair and not own_code and not failed <= _LIMITS.keys():
            yield self._setting("To let gatecast repair it", repair=True)
        if wrong and self.source.cut and not own_code:
            reason = "To leave the post-processing, whose sizes follow the data, to your program"
            cut = json.dumps(self.source.cut, ensure_ascii=False)
            yield NextStep(reason=reason, overrides=(f"outputs={cut}",))
        if wrong and self.last.after.model.quantized and not self.source.model.quantized:
            yield from self.in_float32()
        trials = self.report.diagnosis.counterfactuals if self.report.diagnosis else ()
        for trial in (trial for trial in trials if trial.overrides):
            yield NextStep(reason=f"To build it {trial.change}", overrides=trial.overrides)
        asked_for_speed = step.gate.max_ratio or step.gate.max_latency_ms
        over_own_budget = failed & _LIMITS.keys() or ("latency" in failed and asked_for_speed)
        if not (self.chain.entrant or own_code) and (wrong or not over_own_budget):
            yield from self._another_target(wrong)
        if not wrong:
            yield self._loosening(failed)

    def in_float32(self) -> Iterator[NextStep]:
        for one in (s for s in self.chain.steps if isinstance(s.options, PrecisionOptions)):
            override = f"stages.{one.id}.compute=float32"
            yield NextStep(reason="To build it in float32", overrides=(override,))

    def _another_target(self, wrong: bool) -> Iterator[NextStep]:
        """Where precision is at fault, the format stays. Where a conversion is, it cannot."""
        steps, targets = self.chain.steps, all_targets()
        ran = steps[: next((n + 1 for n, s in enumerate(steps) if s.id == self._id), len(steps))]
        if any(step.stage.changes_function for step in steps if step.options.code_fields):
            return  # No target would run the user's own stage.
        if not any(step.mode for step in ran):
            if wrong and self.last.step.stage.converts and self.last.step.gate.latency != "off":
                yield self._best("To build the fastest model in a format that it does reach")
            return
        format, name = self._format, self._written[0]
        wider = name in targets and targets[name].with_8_bits
        if wrong and wider and wider in targets:
            yield NextStep(reason="To build it with 8 bits", target=wider)
        elif self.float_target != format or self.last.step.gate.latency == "off":
            yield NextStep(reason="To build it in float", target=self.float_target)
        else:
            title = format_named(format)
            yield self._best(f"To build the fastest {title} model that is right", among=format)

    def _best(self, reason: str, **options: object) -> NextStep:
        """Asks for `best`, within this target's own `gate` and its limits for `verify`."""
        gate = self._written[1].get("gate")
        kept = {k: v for k, v in gate.items() if k != "repairs"} if isinstance(gate, dict) else {}
        options |= {"gate": kept} if kept else {}
        for step in (step for step in self.chain.steps if step.verifies):
            limits = step.options.model_dump(mode="json", exclude_defaults=True)
            options |= {"verify": limits} if limits else {}
        overrides = tuple(f"targets.{BEST.name}.{k}={_written(v)}" for k, v in options.items())
        return NextStep(reason=reason, target=BEST.name, overrides=overrides)

    def _loosening(self, failed: set[str]) -> NextStep:
        keys: dict[str, object] = {"latency": "warn"} if failed & _SLOW else {}
        for check in (check for check in self.report.checks if check.name in failed):
            if check.name in _LIMITS and check.candidate:
                keys[_LIMITS[check.name]] = _rounded_up(_HEADROOM * check.candidate)
        what = "speed" if failed <= _SLOW else "size"
        return self._setting(f"To accept it at this {what}", **keys)

    def _setting(self, reason: str, **keys: object) -> NextStep:
        """Sets gate keys for this target, and for this stage too if it may have its own."""
        stages = self.source.plan.project.config.stages
        target = "" if stages else f"targets.{self.chain.target}."
        spelt_out = stages or self._id in self._written[1]
        places = [target, *([f"{target or 'stages.'}{self._id}."] if spelt_out else [])]
        overrides = (f"{at}gate.{key}={_written(v)}" for at in places for key, v in keys.items())
        return NextStep(reason=reason, overrides=tuple(overrides))

    @property
    def float_target(self) -> str:
        """The float target of this one's family, such as `mediapipe`, or else of its format."""
        plain, targets = self._written[0].partition("-")[0], all_targets()
        return plain if plain in targets and targets[plain].format == self._format else self._format

    @property
    def _format(self) -> str:
        last = self.chain.steps[-1].stage
        return str(last.gives or last.takes)

    @property
    def _id(self) -> str:
        """The planned step that failed, or that a failed rewrite was inserted for."""
        step, planned = self.last.step, [step.id for step in self.chain.steps]
        return next((id for id in (step.id, step.serves) if id in planned), planned[-1])

    @property
    def _written(self) -> tuple[str, dict[str, object]]:
        """The target's name and options, as the config has them."""
        project = self.source.plan.project
        items = items_of(project.document, "targets") if project.config.targets else ()
        found = ((i.name, i.options) for i in items if i.label == self.chain.target)
        return next(found, (self.chain.target, {}))


def _written(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _rounded_up(number: float) -> float:
    """Rounds up to two significant digits."""
    step = 10.0 ** (math.floor(math.log10(number)) - 1)
    return float(f"{math.ceil(number / step) * step:.2g}")
