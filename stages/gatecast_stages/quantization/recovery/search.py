"""Chooses the remedies and each block's precision. Pure logic over measurements.

The remedies that keep every layer in int8 come first. Back-propagation ranks them, and measurement
accepts them. Equalisations across a gate cost an op each, so their number is doubled step by step.

If that is not enough, profiles of the float and the int8 model give each block's time, and a model
with alternating precisions gives the cost of a border. Parts are made int8 alone to measure their
own noise. These give a frontier of plans. The most promising are measured, and correct the
forecast. Every plan keeps some layers in integers.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from gatecast_stages.options.quantize import Remedies
from gatecast_stages.quantization.recovery.blocks import Block, runs_of
from gatecast_stages.quantization.recovery.forecast import (
    DYNAMIC,
    FLOAT,
    INTEGER,
    LARGEST_LOSS,
    Choices,
    Figures,
    Forecast,
    alone,
)
from gatecast_stages.quantization.recovery.preference import COMFORTABLE, HARMLESS, Preference

_CLIPPING = {"tighter ranges": 0.4, "wider ranges": 2.5}
_CLEARLY_LESS = 0.9
"""A loss has to fall by more than chance would move it."""
_WORTHWHILE = 0.97
_GATES_ALLOWANCE = 1.25
"""Once gates have made the model this much slower, float is likely the cheaper remedy."""
_FAR_OFF = 3
"""A few samples tell enough of a larger loss."""
_PAST_REFITTING = 8
"""No choice of ranges makes up for a larger loss."""
_SETTLED = 0.6
"""Float gains nothing for a model that has no more of the loss budget, and of float's time."""
_MAX_PARTS, _MAX_PLANS = 12, 5
_USUAL_RATIO = 0.5
"""What an integer layer is taken to need of float's time, where this machine's is no matter."""


class Bench(Protocol):
    """Makes and measures models. With `roughly`, a loss is from a few samples."""

    def loss(self, remedies: Remedies, roughly: bool) -> float: ...

    def ratio(self, remedies: Remedies) -> float: ...

    def float_ratio(self) -> float: ...

    def size(self, remedies: Remedies) -> int: ...

    def profile(self, remedies: Remedies | None) -> Sequence[float]:
        """Gives each block's time in any unit, or nothing. None stands for the float model."""

    def noise(self, remedies: Remedies) -> Sequence[float]:
        """Predicts each block's noise in any unit, without running a model."""

    def dynamic_blocks(self, remedies: Remedies) -> Collection[int]:
        """Gives the blocks that have come to find their ranges at run time."""


@dataclass(frozen=True)
class Candidate:
    label: str
    remedies: Remedies
    figures: Figures
    rough: bool = False


@dataclass
class Search:
    bench: Bench
    blocks: Sequence[Block]
    gates: int
    """How many equalisations there are that cost an op."""
    mixes_modes: bool
    preference: Preference
    has_time: Callable[[float], bool]
    """Whether less than this share of the search's time has passed."""
    tried: list[Candidate] = field(default_factory=list)
    _unmeasured: list[Candidate] = field(default_factory=list)
    _scale: float = 1
    """What a loss from all the samples is, over one from the first few."""

    def run(self, first: Remedies) -> Candidate:
        fitted = "equalised, with corrected biases and fitted ranges"
        base = self._try(fitted if first.fitted else "every layer in int8", first)
        if (rough := base.figures.loss) < _FAR_OFF:
            base = self._confirm(base)
            self._scale = base.figures.loss / rough if rough else 1
        base = self._refit(self._equalise_gates(base))
        if not self._is_settled() and len(self.blocks) > 1 and self.has_time(1):
            self._choose_precisions(base)
            if base.figures.loss > _PAST_REFITTING:
                self._refit(self._best())
        while (best := self._best()).rough and self.has_time(1):
            self._confirm(best)
        return best

    def closer_than(self, chosen: Candidate) -> list[Remedies]:
        """Gives ever closer points of the frontier, for a gate that finds the chosen one wrong."""
        known = sorted((*self.tried, *self._unmeasured), key=self._rank)
        found = [chosen]
        for share in (0.6, 0.25):
            most = share * min(found[-1].figures.loss, 1)
            found += [one for one in known if one.figures.loss < most][:1]
        closest = min(known, key=lambda one: one.figures.loss)
        plain = closest.remedies.model_copy(update={"float16": False})
        return list(dict.fromkeys((*(one.remedies for one in found), plain)))[1:]

    def faster_than(self, chosen: Candidate) -> list[Remedies]:
        """Gives the next point of the frontier, for a gate that finds the chosen one slow."""
        most = _WORTHWHILE * min(chosen.figures.ratio, self.preference.limit(chosen.figures))
        faster = (one for one in self.tried if one.figures.ratio < most and one.figures.loss <= 2)
        return [one.remedies for one in sorted(faster, key=self._rank)[:1]]

    def _equalise_gates(self, base: Candidate) -> Candidate:
        """Doubles their number, past the counts that are predicted to gain little."""
        slowest = self.preference.limit(base.figures)
        if self.preference.goal != "accuracy":
            slowest = min(slowest, _GATES_ALLOWANCE * base.figures.ratio)
        best, last, count, setbacks = base, base, 0, 0
        while count < self.gates and setbacks < 2 and last.figures.ratio <= slowest:
            count = min(self.gates, max(3, 2 * count))
            if count > 4 * max(3, last.remedies.gates):
                break
            remedies = _changed(base, gates=count)
            noises = (sum(self.bench.noise(one)) for one in (remedies, last.remedies))
            wanted = self._wants_closer(best, _SETTLED if setbacks else COMFORTABLE)
            if wanted and next(noises) < _CLEARLY_LESS * next(noises):
                last = self._try(f"{count} gates equalised", remedies)
                setbacks += self._price(last) > _WORTHWHILE * self._price(best)
                best = min(best, last, key=self._price)
        return best

    def _refit(self, base: Candidate) -> Candidate:
        for label, clipping in _CLIPPING.items():
            if self._wants_closer(base) and not _PAST_REFITTING < base.figures.loss < math.inf:
                named = label if base.remedies == Remedies() else f"{base.label}, and {label}"
                other = self._try(named, _changed(base, clipping=clipping))
                if other.figures.loss < _WORTHWHILE * base.figures.loss:
                    return other
        return base

    def _choose_precisions(self, base: Candidate) -> None:
        """Forecasts from measured times and losses, and measures the plans that promise most."""
        dynamic = self._all_dynamic(base)
        if self._is_settled():
            return
        forecast = self._forecast(base, dynamic)
        self._find_the_noise(base, forecast)
        if self.preference.budget.max_ratio and self._next_plan(base, forecast):
            # A plan with many borders shows what one costs, whatever the runtime adds there.
            width = 2 if len(self.blocks) > 8 else 1
            striped = tuple((INTEGER, FLOAT)[n // width % 2] for n in range(len(self.blocks)))
            forecast.learn_time(striped, self.bench.ratio(self._planned(base, striped)))
        for _ in range(_MAX_PLANS):
            if not (plan := self._next_plan(base, forecast)):
                return
            remedies = self._planned(base, plan, forecast.float16)
            one = self._try(self._label(plan), remedies)
            one = self._confirm(one) if one.figures.loss < _FAR_OFF and one is self._best() else one
            best = self._best()
            if one is not best and self._rank(best)[0] < 2 and best.figures.loss <= 1:
                return
            forecast.learn_time(plan, one.figures.ratio)
            if forecast.float16 and one.figures.loss > 1 and self._halving_harms(base):
                forecast.float16 = False
            else:
                forecast.learn_loss(plan, one.figures.loss)

    def _next_plan(self, base: Candidate, forecast: Forecast) -> Choices | None:
        """Gives the best plan that is not tried yet, if it may beat the best candidate."""
        tried = {one.remedies for one in self.tried}
        fresh = {
            plan: Candidate("", remedies, forecast.figures(plan))
            for plan in forecast.plans()
            if any(plan) and (remedies := self._planned(base, plan, forecast.float16)) not in tried
        }
        self._unmeasured = list(fresh.values())
        if not (plan := min(fresh, key=lambda plan: self._rank(fresh[plan]), default=None)):
            return None
        best = self._best()
        rank = self._rank(best)
        promising = self._rank(fresh[plan]) < (rank[0], _WORTHWHILE * rank[1])
        # A search that has found nothing right goes on even when its time is up.
        return plan if promising and (self.has_time(1) or best.figures.loss > 2) else None

    def _halving_harms(self, base: Candidate) -> bool:
        halved = _changed(base, float16=True, float_ops=runs_of(self.blocks))
        return self.bench.loss(halved, roughly=True) > HARMLESS

    def _all_dynamic(self, base: Candidate) -> Candidate | None:
        """Tries ranges that are found at run time, and gives the result if it is of any use."""
        if not self.mixes_modes or base.figures.loss <= 1:
            return None
        remedies = _changed(base, dynamic_ops=runs_of(self.blocks))
        limit = min(self.preference.limit(base.figures), 2)
        if not self.bench.dynamic_blocks(remedies) or self.bench.ratio(remedies) > limit:
            return None
        one = self._try("every layer with its ranges found at run time", remedies)
        return one if one.figures.loss < base.figures.loss / 2 else None

    def _forecast(self, base: Candidate, dynamic: Candidate | None) -> Forecast:
        count, noise = len(self.blocks), _shares(self.bench.noise(base.remedies))
        # The prediction is blind to some ops, and a stem has few channels to spread errors over.
        stem = [n for n, block in enumerate(self.blocks) if block.can_be_integer][:2]
        suspicion = [
            2 * noise[n] + 1 / count + (n <= max(stem, default=0)) / 3 for n in range(count)
        ]
        forecast = Forecast(
            self.blocks,
            self._times(base, dynamic),
            base.figures.size_bytes,
            self.preference.byte_cost,
            suspicion,
            {range(count): min(base.figures.loss, LARGEST_LOSS)},
        )
        if dynamic:
            forecast.dynamic_loss = dynamic.figures.loss / base.figures.loss
            forecast.dynamic_blocks = set(self.bench.dynamic_blocks(dynamic.remedies))
        forecast.border_time += 0.02 / sum(block.inflow for block in self.blocks)
        return forecast

    def _times(self, base: Candidate, dynamic: Candidate | None) -> dict[int, list[float]]:
        """Takes each block's time from profiles, or else shares out that of each quarter."""
        timed = self.preference.budget.max_ratio and base.figures.ratio < math.inf
        integers = self.bench.profile(base.remedies) if timed else ()
        floats = self.bench.profile(None) if integers else ()
        whole = self.bench.float_ratio() if timed else 1
        shares = [whole * one for one in _shares(floats or [block.work for block in self.blocks])]
        times = {FLOAT: shares, INTEGER: [_USUAL_RATIO * share for share in shares]}
        if dynamic:
            own = _shares((floats and self.bench.profile(dynamic.remedies)) or shares)
            times[DYNAMIC] = [(dynamic.figures.ratio if timed else 0.7) * one for one in own]
        if floats:
            times[INTEGER] = [base.figures.ratio * share for share in _shares(integers)]
        elif timed:
            count, size = len(shares), -(-len(shares) // 4)
            for part in (range(count)[n : n + size] for n in range(0, count, size)):
                added = min(self.bench.ratio(self._planned(base, alone(count, part))), 10) - whole
                for n in part:
                    times[INTEGER][n] = shares[n] * (1 + added / sum(shares[m] for m in part))
        return times

    def _find_the_noise(self, base: Candidate, forecast: Forecast) -> None:
        """Halves the parts that have most at stake, and measures each as the only integer one.

        Where noise comes from many places, leaving any one in float shows next to no gain. Each
        part's own noise does show when it is alone, and the parts' noises add up.
        """

        def loss_of(part: range) -> float:
            remedies = self._planned(base, alone(len(self.blocks), part))
            return min(self._scale * self.bench.loss(remedies, roughly=True), LARGEST_LOSS)

        left = _MAX_PARTS if self._wants_closer(base, share=1) else 0
        while left > 0 and (part := forecast.most_at_stake()) and self.has_time(0.75):
            whole, (first, second) = forecast.parts.pop(part), forecast.halves(part)
            forecast.parts[first] = loss = loss_of(first)
            # Only a large rest can be had by subtraction.
            unclear = loss > whole / 2 and forecast.has_layer(second)
            forecast.parts[second] = loss_of(second) if unclear else max(whole - loss, whole / 10)
            left -= 1 + unclear

    def _planned(self, base: Candidate, choices: Choices, float16: bool = False) -> Remedies:
        pairs = list(zip(self.blocks, choices, strict=True))
        floats, dynamic = (runs_of(b for b, c in pairs if c == one) for one in (FLOAT, DYNAMIC))
        return _changed(base, float_ops=floats, dynamic_ops=dynamic, float16=float16)

    def _label(self, choices: Choices) -> str:
        own = [c for block, c in zip(self.blocks, choices, strict=True) if block.weights]
        dynamic = f", and run-time ranges in {own.count(DYNAMIC)}" if DYNAMIC in own else ""
        return f"float in {own.count(FLOAT)} of {len(own)} layers{dynamic}"

    def _try(self, label: str, remedies: Remedies) -> Candidate:
        bench = self.bench
        loss = self._scale * bench.loss(remedies, roughly=True)
        figures = Figures(loss, bench.ratio(remedies), bench.size(remedies))
        self.tried.append(Candidate(label, remedies, figures, rough=True))
        return self.tried[-1]

    def _confirm(self, one: Candidate) -> Candidate:
        figures = one.figures._replace(loss=self.bench.loss(one.remedies, roughly=False))
        self.tried[self.tried.index(one)] = one = Candidate(one.label, one.remedies, figures)
        return one

    def _best(self) -> Candidate:
        return min(self.tried, key=self._rank)

    def _rank(self, one: Candidate) -> tuple[int, float]:
        return self.preference.rank(one.figures)

    def _price(self, one: Candidate) -> float:
        return self.preference.price(one.figures)

    def _is_settled(self) -> bool:
        """Whether the best candidate is close and fast enough. With no limit, any speed is."""
        if self.preference.goal == "accuracy":
            return False
        while (best := self._best()).figures.loss <= _SETTLED:
            limit = self.preference.budget.max_ratio
            if limit and best.figures.ratio > min(_SETTLED, limit):
                break
            if not best.rough:
                return True
            self._confirm(best)
        return False

    def _wants_closer(self, best: Candidate, enough: float = _SETTLED, share: float = 0.5) -> bool:
        enough = HARMLESS if self.preference.goal == "accuracy" else enough
        return best.figures.loss > enough and self.has_time(share)


def _changed(base: Candidate, **changes: object) -> Remedies:
    return base.remedies.model_copy(update=changes)


def _shares(amounts: Sequence[float]) -> list[float]:
    total = sum(amounts)
    return [amount / total if total else 1 / len(amounts) for amount in amounts]
