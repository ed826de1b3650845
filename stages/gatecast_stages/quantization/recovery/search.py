"""Tries ever costlier remedies until the model is close enough. Pure logic over measurements."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from gatecast_stages.options.quantize import Remedies
from gatecast_stages.quantization.recovery.build_up import BuildUp
from gatecast_stages.quantization.recovery.suspects import Block, Runs, joined

_CLIPPING = {"tighter ranges": 0.4, "wider ranges": 2.5}
_CLEARLY_LESS = 0.9
"""A loss has to fall by more than chance would move it."""
_LEAST_COST = 0.01
_GATES_ALLOWANCE = 1.25
"""Once gates have made the model this much slower, float is likely the cheaper remedy."""
_AIM = 0.8
"""The share of the budget that a model built up from float is planned to use."""
_MAX_PLANS = 6
_BEFORE_BUILDING_UP = 0.5
_GIVEN_BACK = 0.35
_PAST_REFITTING = 8
"""No choice of ranges makes up for a larger loss."""
WORTH_FLOAT = 0.6
COMFORTABLE = 0.4
"""Scales and ranges are fitted to the samples that score them, and do worse on others. So the cheap
remedies go on to this share of the budget, and float is tried down to `WORTH_FLOAT`."""
_loss, _size = attrgetter("loss"), attrgetter("size_bytes")


@dataclass(frozen=True)
class Candidate:
    label: str
    remedies: Remedies
    loss: float
    """1 is the accuracy budget. Infinite, as `ratio` is, for one that is out of the question."""
    ratio: float
    size_bytes: int


@dataclass(frozen=True)
class Search:
    measure: Callable[[str, Remedies], Candidate]
    gates: int
    """How many equalisations there are that cost an op."""
    suspects: Callable[[Remedies], Mapping[str, Runs]]
    blocks: Sequence[Block]
    estimate: Callable[[Remedies], float]
    """A loss from fewer samples, for a model that is no candidate."""
    mixes_modes: bool
    has_time: Callable[[float], bool]
    """Whether less than this share of the search's time has passed."""
    goal: str
    max_ratio: float
    tried: list[Candidate] = field(default_factory=list)

    def run(self) -> Candidate:
        label = "equalised, with corrected biases and fitted ranges"
        self.tried.append(self.measure(label, Remedies()))
        base = self._refit(self._equalise_gates(self.tried[0]))
        self._leave_in_float(base)
        # Float that takes back much of the time that int8 saved may not be the best there is.
        slowest = base.ratio + _GIVEN_BACK * abs(1 - base.ratio)
        settled = any(self._passes(one) and one.ratio <= slowest for one in self.tried)
        if base.loss > 1 and not settled and self.blocks and self.has_time(1):
            self._build_up(base)
        return self._choose()

    def goes_past(self, loss: float) -> bool:
        """Whether a candidate with this loss will be compared with any other."""
        return bool(self.tried) or loss > COMFORTABLE or self.goal == "accuracy"

    def _attempt(self, label: str, base: Candidate, **changes: object) -> Candidate:
        self.tried.append(self.measure(label, base.remedies.model_copy(update=changes)))
        return self.tried[-1]

    def _equalise_gates(self, closest: Candidate) -> Candidate:
        limit = self.max_ratio if self.goal == "accuracy" else _GATES_ALLOWANCE * closest.ratio
        last = closest
        while last.remedies.gates < self.gates and last.ratio <= min(limit, self.max_ratio):
            if not self._goes_on(closest, COMFORTABLE):
                break
            count = min(self.gates, max(3, 2 * last.remedies.gates))
            last = self._attempt(f"{count} gates equalised", last, gates=count)
            closest = _closer(closest, last)
        return closest if self.goal == "accuracy" else min(self.tried, key=_price)

    def _refit(self, base: Candidate) -> Candidate:
        best = base
        for label, clipping in _CLIPPING.items():
            if not _PAST_REFITTING < base.loss < math.inf and self._goes_on(best, COMFORTABLE):
                named = f"{base.label}, and {label}" if base.remedies.gates else label
                best = _closer(best, self._attempt(named, base, clipping=clipping))
        return best

    def _leave_in_float(self, base: Candidate) -> None:
        alone: list[Candidate] = []
        for label, runs in self.suspects(base.remedies).items() if self._goes_on(base) else ():
            if self._has_time_after(base) and not any(self._is_bargain(one, base) for one in alone):
                alone.append(self._attempt(f"float in {label}", base, float_ops=runs))
        helpful = [one for one in alone if one.loss < _CLEARLY_LESS * base.loss]
        helpful.sort(key=lambda one: (one.loss - base.loss) / self._cost(one, base))
        best = helpful[0] if helpful else base
        for one in helpful[1:]:
            both = joined(best.remedies.float_ops, one.remedies.float_ops)
            is_new = both not in (best.remedies.float_ops, one.remedies.float_ops)
            if is_new and self._goes_on(best):
                label = f"{best.label} and {one.label.removeprefix('float in ')}"
                best = _closer(best, self._attempt(label, best, float_ops=both))

    def _build_up(self, base: Candidate) -> None:
        """Makes only the parts integer that fit in the budget. The rest is dynamic if that fits."""
        floor, remedies = 0.0, base.remedies
        if self.mixes_modes:
            everything = joined(*(block.ops for block in self.blocks))
            label = "every layer with its ranges found at run time"
            dynamic = self._attempt(label, base, float_ops=everything, dynamic=True)
            if self._passes(dynamic) and dynamic.ratio <= base.ratio:
                return
            if dynamic.loss <= WORTH_FLOAT and dynamic.ratio < 1:
                floor, remedies = dynamic.loss, dynamic.remedies

        def leaving(runs: Runs) -> Remedies:
            return remedies.model_copy(update={"float_ops": runs})

        plan = BuildUp(self.blocks, lambda runs: max(self.estimate(leaving(runs)) - floor, 0))
        plan.explore(budget := _AIM - floor, lambda: self.has_time(1))
        for _ in range(_MAX_PLANS):
            planned = leaving(plan.float_ops(budget))
            if not (one := next((c for c in self.tried if c.remedies == planned), None)):
                count = sum(last + 1 - first for first, last in planned.float_ops)
                label = f"{'run-time ranges' if planned.dynamic else 'float'} in {count} ops"
                self.tried.append(one := self.measure(label, planned))
            if one.loss <= 1:
                break
            budget *= _AIM / min(one.loss, 2)

    def _passes(self, candidate: Candidate) -> bool:
        return candidate.loss <= 1 and candidate.ratio <= self.max_ratio

    def _choose(self) -> Candidate:
        """Pick by the goal within both budgets, or else the quickest that is right.

        The search's budget is stricter than the gate's, so a fast candidate that nearly meets it is
        preferred to one that the gate would certainly reject as slow, unless accuracy is the goal.
        """
        good, right = filter(self._passes, self.tried), [c for c in self.tried if c.loss <= 1]
        near = (one for one in self.tried if one.ratio <= self.max_ratio and one.loss <= 2)
        if self.goal == "accuracy":
            return min([*good] or right or self.tried, key=_loss)
        return (
            min(good, key=_size if self.goal == "size" else _price, default=None)
            or min(near, key=_loss, default=None)
            or min(right, key=_price, default=None)
            or min(self.tried, key=_loss)
        )

    def _goes_on(self, best: Candidate, enough: float = WORTH_FLOAT) -> bool:
        wanted = best.loss > enough or (self.goal == "accuracy" and best.ratio <= self.max_ratio)
        return wanted and self._has_time_after(best)

    def _has_time_after(self, best: Candidate) -> bool:
        """While no candidate is right, some of the time is kept for building up from float."""
        return self.has_time(1 if best.loss <= 1 else _BEFORE_BUILDING_UP)

    def _is_bargain(self, candidate: Candidate, base: Candidate) -> bool:
        enough = self.goal == "latency" and candidate.loss <= WORTH_FLOAT
        return enough and _price(candidate) < _price(base)

    def _cost(self, candidate: Candidate, base: Candidate) -> float:
        if self.goal == "size":
            return max(candidate.size_bytes / base.size_bytes - 1, _LEAST_COST)
        return max(candidate.ratio - base.ratio, _LEAST_COST)


def _price(candidate: Candidate) -> float:
    """Its latency, where using up the whole accuracy budget counts as being 45% slower."""
    return candidate.ratio * (1 + max(candidate.loss - COMFORTABLE, 0) * 0.75)


def _closer(best: Candidate, other: Candidate) -> Candidate:
    return other if other.loss < best.loss else best
