"""Tries ever costlier remedies until the model is close enough. Pure logic over measurements."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from gatecast_stages.recovery.candidate import Choices
from gatecast_stages.recovery.noise import Caution

_CAUTIONS = {"tighter ranges": Caution(weight=0.3), "wider ranges": Caution(weight=4)}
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
    choices: Choices
    loss: float
    """1 is the accuracy budget."""
    ratio: float
    size_bytes: int


@dataclass(frozen=True)
class Search:
    measure: Callable[[str, Choices], Candidate]
    gates: int
    """How many equalisations there are that cost an op."""
    suspects: Callable[[Choices], Mapping[str, frozenset[str]]]
    has_time: Callable[[], bool]
    goal: str
    max_ratio: float

    def run(self) -> list[Candidate]:
        """Every candidate that was measured."""
        tried = [
            best := self.measure("equalised, with corrected biases and fitted ranges", Choices())
        ]

        def attempt(label: str, choices: Choices) -> Candidate:
            tried.append(self.measure(label, choices))
            return tried[-1]

        for label, caution in _CAUTIONS.items():
            if self._goes_on(best, COMFORTABLE):
                best = _closer(best, attempt(label, replace(best.choices, caution=caution)))
        count, closest = 0, best
        while count < self.gates and self._goes_on(closest, COMFORTABLE) and self._affords(tried):
            count = min(self.gates, max(3, 2 * count))
            more = attempt(f"{count} gates equalised", replace(best.choices, gates=count))
            closest = _closer(closest, more)
        best = closest if self.goal == "accuracy" else min(tried, key=_price)
        regions = self.suspects(best.choices) if self._goes_on(best) else {}
        alone: list[Candidate] = []
        for label, ops in regions.items():
            if self._goes_on(best) and not any(self._is_bargain(one, best) for one in alone):
                alone.append(attempt(f"float in {label}", replace(best.choices, float_ops=ops)))
        helpful = [one for one in alone if one.loss < _CLEARLY_LESS * best.loss]
        helpful.sort(key=lambda one: (one.loss - best.loss) / self._cost(one, best))
        best = helpful[0] if helpful else best
        for one in helpful[1:]:
            if self._goes_on(best) and not one.choices.float_ops <= best.choices.float_ops:
                both = replace(
                    best.choices, float_ops=best.choices.float_ops | one.choices.float_ops
                )
                label = f"{best.label} and {one.label.removeprefix('float in ')}"
                best = _closer(best, attempt(label, both))
        return tried

    def choose(self, tried: list[Candidate]) -> Candidate:
        """Within both budgets, the goal decides. Otherwise the closest, since accuracy comes first.

        The search's budget is stricter than the gate's, so a fast candidate that nearly meets it
        is preferred to one that the gate would certainly reject as slow.
        """
        fast = [one for one in tried if one.ratio <= self.max_ratio]
        if self.goal != "accuracy" and (good := [one for one in fast if one.loss <= 1]):
            return min(good, key=lambda one: one.size_bytes if self.goal == "size" else _price(one))
        return min([one for one in fast if one.loss <= 2] or tried, key=lambda one: one.loss)

    def _goes_on(self, best: Candidate, enough: float = WORTH_FLOAT) -> bool:
        wanted = best.loss > enough or (self.goal == "accuracy" and best.ratio <= self.max_ratio)
        return wanted and self.has_time()

    def _affords(self, tried: list[Candidate]) -> bool:
        limit = self.max_ratio if self.goal == "accuracy" else _GATES_ALLOWANCE * tried[0].ratio
        return tried[-1].ratio <= min(limit, self.max_ratio)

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
