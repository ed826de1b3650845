"""Judges a candidate's outputs by their kinds. The gate and the search for accuracy both use it."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from gatecast_stages.artifact import Description
from gatecast_stages.errors import InputError, suggest
from gatecast_stages.inference.text_padding import has_mask, real_tokens
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.verification import SCALE_CHANGE, Loss, OutputFidelity
from gatecast_stages.metrics.closeness import Tally
from gatecast_stages.metrics.kinds import OutputKind
from gatecast_stages.metrics.kinds.arithmetic import share
from gatecast_stages.metrics.kinds.measure import Measure, Sample
from gatecast_stages.metrics.kinds.output import Output
from gatecast_stages.metrics.kinds.recognition import measures_for
from gatecast_stages.metrics.kinds.variation import AGAINST_VARIATION
from gatecast_stages.options.outputs import KindOptions, OutputBudgets
from gatecast_stages.runner import Array

MIN_COSINE = 0.98
"""For an output whose kind says too little, or whose inputs are generated."""
MAX_GAIN = 1.5
_RUINED = 0.5
"""An error of this share of its variation leaves little of any output. A constant has 1."""
_MASKED, _HUGE = 1e4, 1e15
"""A mask is an infinity or the largest float. The first value stands in for those past the second,
whose squares could not be summed."""
_FIRST_SAMPLES, _FIRST_BYTES = 100, 1 << 25
"""The kinds are worked out from so many samples, or from as many as fill these bytes."""
STATE = "state"
_GROUPS = 10
"""A figure's standard error comes from leaving out each tenth of the samples in turn."""


def are_enough(first: Sequence[Sample]) -> bool:
    """Whether these samples' outputs are all that the kinds are worked out from."""
    size = sum(array.nbytes for sample in first for array in sample)
    return len(first) >= _FIRST_SAMPLES or (len(first) > 1 and size >= _FIRST_BYTES)


def first_of(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Gives as many of the samples' outputs as the kinds are worked out from."""
    return samples[: next((n for n in range(len(samples)) if are_enough(samples[:n])), None)]


@dataclass(frozen=True)
class Standard:
    """All that decides how outputs are judged."""

    model: Description
    feed: Feed
    budgets: OutputBudgets
    kinds: Sequence[OutputKind]
    lossy: bool = True

    @property
    def leeway(self) -> float:
        return self.model.workload.leeway if self.model.workload else 1

    def judges(self, first: Sequence[Sample]) -> list["Judge"]:
        """Shares the outputs out among their kinds, by what the float model gave for them."""
        numbers = [list(map(numeric, sample)) for sample in first]
        outputs = self._outputs([self.cleaned(sample, sample) for sample in numbers])
        # A state's values are blanked, and would pass for the scores of a head that finds nothing.
        states = self.feed.judged_by_effect(len(outputs))
        judges = [Judge(self, [place], STATE) for place in states]
        results = [output for place, output in enumerate(outputs) if place not in states]
        for kind, found in measures_for(results, self.kinds):
            places = [outputs.index(output) for output in found.outputs]
            if measure := self._applied(found):
                judges.append(Judge(self, places, kind, measure))
            else:
                judges += (Judge(self, [place]) for place in places)
        return judges

    def cleaned(self, arrays: Sample, expected: Sample) -> list[Array]:
        """Drops a text's padding, and leaves only values that can be computed with."""
        if has_mask(self.feed.inputs):
            arrays = list(map(real_tokens, arrays, expected))
        return list(map(_finite, arrays))

    def _outputs(self, first: Sequence[Sample]) -> list[Output]:
        specs = self.model.signature.outputs
        names = [spec.name for spec in specs]
        for name in self.budgets.kinds.keys() - set(names):
            raise InputError(
                f'gate.kinds names "{name}", which is no output. {suggest(name, names)}'
            )
        said = {name: KindOptions(kind=kind) for name, kind in self.feed.kinds.items()}
        stated = said | self.budgets.kinds
        endings, sizes = dict(enumerate(self.model.endings)), [array.size for array in first[0]]
        return [
            Output(
                spec,
                values,
                self.feed.inputs,
                ending=endings.get(place, "other"),
                stated=stated.get(spec.name),
                classifies=None if place else self.feed.classifier,
                beside=max([0, *sizes[:place], *sizes[place + 1 :]]),
            )
            for place, (spec, *values) in enumerate(zip(specs, *first, strict=True))
        ]

    def _applied(self, measure: Measure) -> Measure | None:
        """Gives the measure that is taken. With None, the plain figures alone are."""
        if not self.lossy:
            return measure.for_floats()
        asked_for = any(output.spec.name in self.budgets.kinds for output in measure.outputs)
        if asked_for or measure.has_answers or measure.any_shape:
            return measure
        loosened = self.budgets.min_cosine is not None and self.budgets.min_cosine < MIN_COSINE
        generated = self.feed.path is None  # What a model finds in noise says nothing of its use.
        return None if loosened or generated else measure


@dataclass
class _Evidence:
    """What one judge has gathered about one candidate."""

    tallies: list[Tally]
    rows: list[Array] = field(default_factory=list)
    values: Array | int = 0
    """How many values each output has given."""
    unread: bool = False
    """Whether some sample was laid out in a way that the measure cannot read."""


@dataclass(frozen=True)
class Judge:
    """Judges the outputs at these places. Without a measure, it takes only the plain figures."""

    standard: Standard
    places: Sequence[int]
    kind: str | None = None
    measure: Measure | None = None

    def begin(self) -> _Evidence:
        by_channel = not self.measure or self.measure.misses_faint_channels
        return _Evidence([Tally(by_channel=by_channel) for _ in self.places])

    def weigh(self, expected: Sample, found: Sample, evidence: _Evidence) -> None:
        """Adds one sample to the evidence."""
        one, other = ([numeric(side[n]) for n in self.places] for side in (expected, found))
        sides, measure = (one, other), self.measure
        if measure:
            mine, theirs = (self.standard.cleaned(side, one) for side in sides)
            evidence.values += np.array([array.size for array in mine])
            if not measure.reads(mine):
                evidence.unread = True
            elif measure.any_shape and measure.can_pair(mine, theirs):
                evidence.rows.append(measure.count(mine, theirs))
                for tally, a, b in zip(evidence.tallies, *sides, strict=True):
                    tally.finite &= bool(np.isfinite(b).all() or not np.isfinite(a).all())
                sides = measure.paired(mine, theirs)  # type: ignore[assignment]
            elif [a.shape for a in one] == [b.shape for b in other]:
                evidence.rows.append(measure.count(mine, theirs))
        for tally, a, b in zip(evidence.tallies, *sides, strict=True):
            tally.add(a, b)

    def verdict(self, evidence: _Evidence) -> list[OutputFidelity]:
        """Gives one for each of its outputs. The first holds the losses of all."""
        first, *rest = (t.result().model_copy(update={"kind": self.kind}) for t in evidence.tallies)
        losses: list[Loss] = []
        facts = {}
        if self.measure and evidence.rows:
            losses += self._own_losses(self.measure, evidence.rows)
            facts = self.measure.facts(np.vstack(evidence.rows))
        if self.standard.lossy and self.kind != STATE:
            losses += (*self._plain_losses(first, evidence), *self._ruin(evidence))
        return [first.model_copy(update={"losses": tuple(losses), **facts}), *rest]

    def _own_losses(self, measure: Measure, rows: Sequence[Array]) -> Iterator[Loss]:
        budgets, stated = self.standard.budgets, measure.outputs[0].stated
        tolerance = (stated and stated.tolerance) or budgets.tolerance
        asked = measure.budgeted(budgets)
        for (name, figure), value, error in zip(
            asked.items(),
            measure.measured(np.vstack(rows)),
            _standard_errors(measure, rows),
            strict=True,
        ):
            leeway = self.standard.leeway if figure == measure.figures[name] else 1
            limit = figure.limit * (tolerance * leeway if self.standard.lossy else 1)
            unit, power = figure.unit, figure.power
            yield Loss(name=name, value=value, error=error, limit=limit, unit=unit, power=power)

    def _plain_losses(self, plain: OutputFidelity, evidence: _Evidence) -> Iterator[Loss]:
        budgets, measure = self.standard.budgets, self.measure
        floor = None if measure and measure.has_answers else budgets.min_cosine
        masked = evidence.tallies[0].has_masks
        says_little = not measure or measure.says_little or (masked and measure.misled_by_masks)
        if floor is None and says_little:
            default = 1 - (1 - MIN_COSINE) * budgets.tolerance**2
            floor = default if budgets.min_cosine is None else budgets.min_cosine
        if floor is not None:
            value, error, name = 1 - plain.cosine, plain.cosine_error, "of cosine distance"
            yield Loss(name=name, value=value, error=error, limit=1 - floor, unit="", power=2)
        if not measure or measure.misses_scale:  # Neither a cosine nor a top class sees a scale.
            change = max(plain.gain, 1 / plain.gain) - 1
            yield Loss(name=SCALE_CHANGE, value=change, limit=MAX_GAIN - 1, power=0)

    def _ruin(self, evidence: _Evidence) -> Iterator[Loss]:
        """Keeps a kind that was guessed wrongly from passing an output that is ruined."""
        budgets, measure = self.standard.budgets, self.measure
        if not measure or not np.any(evidence.values):
            return
        has_own_budget = measure.has_answers and budgets.min_agreement is not None
        guessed = not (measure.outputs[0].stated or has_own_budget)
        if evidence.unread or (guessed and measure.could_mislead and self.standard.feed.path):
            variances = np.array([output.variance for output in measure.outputs])
            noises = [tally.noise for tally in evidence.tallies]
            worst = max(map(share, noises, variances * evidence.values))
            yield Loss(name=AGAINST_VARIATION, value=worst**0.5, limit=_RUINED * budgets.tolerance)


class Judging:
    """One candidate before the judges, a sample at a time."""

    def __init__(self, judges: Sequence[Judge]) -> None:
        self._cases = [(judge, judge.begin()) for judge in judges]

    @property
    def is_sound(self) -> bool:
        tallies = (tally for _, evidence in self._cases for tally in evidence.tallies)
        return all(tally.shapes_match and tally.finite for tally in tallies)

    def add(self, expected: Sample, found: Sample) -> None:
        for judge, evidence in self._cases:
            judge.weigh(expected, found, evidence)

    def result(self) -> list[OutputFidelity]:
        """Gives one for each output, in order."""
        found: dict[int, OutputFidelity] = {}
        for judge, evidence in self._cases:
            found |= zip(judge.places, judge.verdict(evidence), strict=True)
        return [found[place] for place in sorted(found)]


def numeric(array: Array) -> Array:
    """Gives strings a number each, and booleans a type that can be subtracted."""
    if array.dtype.kind in "OSU":
        codes = [zlib.crc32(str(text).encode()) % (1 << 24) for text in array.flat]
        return np.array(codes, np.int64).reshape(array.shape)
    return array.astype(np.int8) if array.dtype == bool else array


def _finite(array: Array) -> Array:
    if array.dtype.kind != "f":
        return array
    wide = array if array.itemsize > 2 else array.astype(np.float32)
    if np.vdot(wide, wide) < _HUGE**2:
        return wide
    return np.where(np.abs(wide) < _HUGE, wide, np.nan_to_num(np.sign(wide)) * _MASKED)


def _standard_errors(measure: Measure, rows: Sequence[Array]) -> list[float]:
    """Takes them by the jackknife."""
    groups = min(_GROUPS, len(rows))
    if groups < 2:
        return [0.0] * len(measure.figures)
    kept = ([row for n, row in enumerate(rows) if n % groups != out] for out in range(groups))
    values = np.array([measure.measured(np.vstack(part)) for part in kept])
    return list(map(float, values.std(axis=0) * math.sqrt(groups - 1)))
