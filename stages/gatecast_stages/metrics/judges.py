"""Judges a candidate's outputs by their kinds. The gate and the search for accuracy both use it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gatecast_stages.artifact import Description
from gatecast_stages.errors import InputError, suggest
from gatecast_stages.inference.text_padding import has_mask, real_tokens
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.verification import SCALE_CHANGE, Loss, OutputFidelity
from gatecast_stages.metrics.closeness import Tally
from gatecast_stages.metrics.kinds import OutputKind
from gatecast_stages.metrics.kinds.measure import Measure, Output
from gatecast_stages.metrics.kinds.recognition import measures_for
from gatecast_stages.options.outputs import OutputBudgets
from gatecast_stages.runner import Array

MIN_COSINE = 0.98
"""For an output whose kind says too little, or whose inputs are generated."""
MAX_GAIN = 1.5
_FIRST_SAMPLES, _FIRST_BYTES = 100, 1 << 25
"""The kinds are worked out from so many samples, or from as many as fill these bytes."""
_GROUPS = 10
"""A figure's standard error comes from leaving out each tenth of the samples in turn."""

Sample = Sequence[Array]


def are_enough(first: Sequence[Sample]) -> bool:
    """Whether these samples' outputs are all that the kinds are worked out from."""
    size = sum(array.nbytes for sample in first for array in sample)
    return len(first) >= _FIRST_SAMPLES or (len(first) > 1 and size >= _FIRST_BYTES)


@dataclass(frozen=True)
class Standard:
    """All that decides how outputs are judged."""

    model: Description
    feed: Feed
    budgets: OutputBudgets
    kinds: Sequence[OutputKind]
    lossy: bool = True

    def judges(self, first: Sequence[Sample]) -> list["Judge"]:
        """Shares the outputs out among their kinds, by what the float model gave for them."""
        outputs = self._outputs([self.cleaned(sample, sample) for sample in first])
        judges = []
        for kind, measure in measures_for(outputs, self.kinds):
            places = [outputs.index(output) for output in measure.outputs]
            if self._applies(measure):
                judges.append(Judge(self, places, kind, measure))
            else:
                judges += (Judge(self, [place]) for place in places)
        return judges

    def cleaned(self, arrays: Sample, expected: Sample) -> list[Array]:
        """Drops a text's padding, and makes an infinity that masks a value a large number."""
        if has_mask(self.feed.inputs):
            arrays = list(map(real_tokens, arrays, expected))
        return [
            array
            if array.dtype.kind != "f" or math.isfinite(np.vdot(array, array))
            else np.nan_to_num(array.astype(np.float32), posinf=1e4, neginf=-1e4)
            for array in arrays
        ]

    def _outputs(self, first: Sequence[Sample]) -> list[Output]:
        specs, stated = self.model.signature.outputs, self.budgets.kinds
        names = [spec.name for spec in specs]
        for name in stated.keys() - set(names):
            raise InputError(
                f'gate.kinds names "{name}", which is no output. {suggest(name, names)}'
            )
        outputs = [
            Output(
                spec, values, self.feed.inputs, stated=stated.get(spec.name), alone=not specs[1:]
            )
            for spec, values in zip(specs, zip(*first, strict=True), strict=True)
        ]
        for place, ending in enumerate(self.model.endings[: len(outputs)]):
            outputs[place] = replace(outputs[place], ending=ending)
        return [replace(outputs[0], classifies=self.feed.classifier), *outputs[1:]]

    def _applies(self, measure: Measure) -> bool:
        """Whether the kind's own figures are taken, and not the plain ones alone."""
        if not self.lossy:
            return measure.any_order
        if measure.has_answers or any(output.stated for output in measure.outputs):
            return True
        loosened = self.budgets.min_cosine is not None and self.budgets.min_cosine < MIN_COSINE
        return measure.any_shape or not (loosened or self.feed.path is None)


@dataclass(frozen=True)
class Judge:
    """Judges the outputs at these places. Without a measure, it takes only the plain figures."""

    standard: Standard
    places: Sequence[int]
    kind: str | None = None
    measure: Measure | None = None

    def losses(self, rows: Sequence[Array], plain: OutputFidelity) -> Iterator[Loss]:
        budgets, measure = self.standard.budgets, self.measure
        if measure and rows:
            table = [np.atleast_2d(row) for row in rows]
            values, errors = measure.measured(np.vstack(table)), _standard_errors(measure, table)
            stated = measure.outputs[0].stated
            tolerance = (stated and stated.tolerance) or budgets.tolerance
            for (name, figure), value, error in zip(
                measure.budgeted(budgets).items(), values, errors, strict=True
            ):
                limit, unit, power = figure.limit * tolerance, figure.unit, figure.power
                yield Loss(name=name, value=value, error=error, limit=limit, unit=unit, power=power)
        if not self.standard.lossy:
            return
        floor = None if measure and measure.has_answers else budgets.min_cosine
        if floor is None and (not measure or measure.says_little):
            default = 1 - (1 - MIN_COSINE) * budgets.tolerance**2
            floor = default if budgets.min_cosine is None else budgets.min_cosine
        if floor is not None:
            value, error, name = 1 - plain.cosine, plain.cosine_error, "of cosine distance"
            yield Loss(name=name, value=value, error=error, limit=1 - floor, unit="", power=2)
        if not measure or measure.misses_scale:  # Neither a cosine nor a top class sees a scale.
            change = max(plain.gain, 1 / plain.gain) - 1
            yield Loss(name=SCALE_CHANGE, value=change, limit=MAX_GAIN - 1, power=0)


class Judging:
    """One candidate before the judges, a sample at a time."""

    def __init__(self, judges: Sequence[Judge]) -> None:
        self._judges = judges
        self._rows: list[list[Array]] = [[] for _ in judges]
        self._tallies = {
            place: Tally(by_channel=not judge.measure or judge.measure.misses_faint_channels)
            for judge in judges
            for place in judge.places
        }

    @property
    def is_sound(self) -> bool:
        return all(tally.shapes_match and tally.finite for tally in self._tallies.values())

    def add(self, expected: Sample, found: Sample) -> None:
        for judge, rows in zip(self._judges, self._rows, strict=True):
            one, other = ([side[place] for place in judge.places] for side in (expected, found))
            measure, tallies = judge.measure, [self._tallies[place] for place in judge.places]
            alike = [a.shape for a in one] == [b.shape for b in other]
            loose = measure and measure.any_shape and measure.can_pair(one, other)
            sides = measure.paired(one, other) if measure and loose else (one, other)
            for tally, mine, theirs in zip(tallies, *sides, strict=True):
                tally.add(mine, theirs)
            if measure and (loose or (alike and all(array.size for array in one))):
                rows.append(measure.count(*(judge.standard.cleaned(s, one) for s in (one, other))))

    def result(self) -> list[OutputFidelity]:
        """Gives one for each output, in order. The first of a group holds the group's losses."""
        found = {place: tally.result() for place, tally in self._tallies.items()}
        for judge, rows in zip(self._judges, self._rows, strict=True):
            for place in judge.places:
                found[place] = found[place].model_copy(update={"kind": judge.kind})
            first = found[judge.places[0]]
            facts = judge.measure.facts(np.vstack(rows)) if judge.measure and rows else {}
            update = {"losses": tuple(judge.losses(rows, first)), **facts}
            found[judge.places[0]] = first.model_copy(update=update)
        return [found[place] for place in sorted(found)]


def _standard_errors(measure: Measure, rows: Sequence[Array]) -> list[float]:
    """Takes them by the jackknife."""
    groups = min(_GROUPS, len(rows))
    if groups < 2:
        return [0.0] * len(measure.figures)
    kept = ([row for n, row in enumerate(rows) if n % groups != out] for out in range(groups))
    values = np.array([measure.measured(np.vstack(part)) for part in kept])
    return list(map(float, values.std(axis=0) * math.sqrt(groups - 1)))
