"""Tries ever costlier remedies until the model is close enough. Pure logic over measurements."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gatecast_stages.options.quantize import Remedies
from gatecast_stages.quantization.recovery.suspects import Runs, joined

_CLIPPING = {"tighter ranges": 0.4, "wider ranges": 2.5}
_CLEARLY_LESS = 0.9
"""A loss has to fall by more than chance would move it."""
_LEAST_COST = 0.01
_GATES_ALLOWANCE = 1.25
"""Once gates have made the model this much slower, float is likely the cheaper remedy."""
WORTH_FLOAT = 0.6
COMFORTABLE = 0.4
"""Scales and ranges are fitted to the samples that score them, and do worse on others. So the cheap
remedies go on to this share of the budget, and float is tried down to `WORTH_FLOAT`."""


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
    stretches: Mapping[str, Runs]
    has_time: Callable[[], bool]
    goal: str
    max_ratio: float
    tried: list[Candidate] = field(default_factory=list)

    def run(self) -> Candidate:
        label = "equalised, with corrected biases and fitted ranges"
        self.tried.append(self.measure(label, Remedies()))
        self._leave_in_float(self._refit(self._equalise_gates(self.tried[0])))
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
            if self._goes_on(best, COMFORTABLE):
                named = f"{base.label}, and {label}" if base.remedies.gates else label
                best = _closer(best, self._attempt(named, base, clipping=clipping))
        return best

    def _leave_in_float(self, base: Candidate) -> None:
        alone: list[Candidate] = []
        for label, runs in self.suspects(base.remedies).items() if self._goes_on(base) else ():
            if self.has_time() and not any(self._is_bargain(one, base) for one in alone):
                alone.append(self._attempt(f"float in {label}", base, float_ops=runs))
        for label, runs in self.stretches.items():
            if self._goes_on(min([base, *alone], key=lambda one: one.loss), enough=1):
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

    def _choose(self) -> Candidate:
        """Pick by the goal within both budgets, or else the closest, since accuracy comes first.

        The search's budget is stricter than the gate's, so a fast candidate that nearly meets it is
        preferred to one that the gate would certainly reject as slow.
        """
        fast = [one for one in self.tried if one.ratio <= self.max_ratio]
        if self.goal != "accuracy" and (good := [one for one in fast if one.loss <= 1]):
            return min(good, key=lambda one: one.size_bytes if self.goal == "size" else _price(one))
        return min([one for one in fast if one.loss <= 2] or self.tried, key=lambda one: one.loss)

    def _goes_on(self, best: Candidate, enough: float = WORTH_FLOAT) -> bool:
        wanted = best.loss > enough or (self.goal == "accuracy" and best.ratio <= self.max_ratio)
        return wanted and self.has_time()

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
