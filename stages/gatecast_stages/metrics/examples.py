"""Picks the samples whose outputs changed most, and has their kinds show them."""

import heapq
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from gatecast_stages.messages.examples import Example, Examples, Legend, Shown
from gatecast_stages.metrics.judges import STATE, Judge, Standard, are_enough, numeric
from gatecast_stages.metrics.kinds.drawing import plainly
from gatecast_stages.metrics.kinds.measure import Sample
from gatecast_stages.metrics.kinds.scene import Scene
from gatecast_stages.metrics.recordings import Record
from gatecast_stages.runner import Array
from gatecast_stages.samples.stream import Entry
from gatecast_stages.samples.vocabulary import Vocabulary

SHOWN = 4
_SHOWN_OUTPUTS = 4
"""Of one sample. A model with more has those shown that changed most."""


@dataclass(frozen=True)
class _Change:
    """How one judge's outputs changed on one sample."""

    judge: Judge
    size: float
    words: str
    readable: bool


@dataclass(frozen=True)
class _Case:
    number: int
    entry: Entry
    expected: Sample
    found: Sample
    changes: list[_Change]
    """From the largest down."""


class Picker:
    """Takes the records in any number of parts. It holds the first few, and then the worst few."""

    def __init__(self, standard: Standard, entries: Iterable[Entry], legend: Legend) -> None:
        self._standard, self._entries, self._legend = standard, enumerate(entries, 1), legend
        self._waiting: list[tuple[int, Entry, Sample, Sample]] = []
        self._judges: list[Judge] = []
        self._rows: dict[int, list[Array]] = {}
        self._worst: list[_Case] = []
        self._count = 0

    def add(self, baseline: Iterable[Record], candidate: Iterable[Record]) -> None:
        # The records that follow the last entry are the gate's probes at other sizes.
        for one, other, (number, entry) in zip(baseline, candidate, self._entries, strict=False):
            self._count = number
            self._waiting.append((number, entry, one.outputs, other.outputs))
            if self._judges or are_enough([expected for *_, expected, _ in self._waiting]):
                self._weigh_waiting()

    def result(self) -> Examples:
        self._weigh_waiting()
        overviews = (
            Shown(name=self._title(judge), panels=tuple(panels))
            for place, judge in enumerate(self._judges)
            if judge.measure and self._rows[place]
            if (panels := judge.measure.overview(np.vstack(self._rows[place])))
        )
        vocabulary = Vocabulary.read(self._legend.tokenizer)
        return Examples(
            caption=f"Of the gate's {self._count} samples, these changed most.",
            overviews=tuple(overviews),
            samples=tuple(self._example(case, vocabulary) for case in self._worst),
        )

    def _weigh_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not self._judges:
            judges = self._standard.judges([expected for *_, expected, _ in waiting])
            self._judges = [judge for judge in judges if judge.kind != STATE]
        for number, entry, expected, found in waiting:
            changes = sorted(self._changes(expected, found), key=lambda change: -change.size)
            cases = [*self._worst, _Case(number, entry, expected, found, changes)]
            self._worst = heapq.nlargest(SHOWN, cases, key=lambda c: [x.size for x in c.changes])

    def _changes(self, expected: Sample, found: Sample) -> Iterator[_Change]:
        for place, judge in enumerate(self._judges):
            judge.weigh(expected, found, evidence := judge.begin())
            rows, tallies = evidence.rows, evidence.tallies
            self._rows.setdefault(place, []).extend(rows)
            if not all(tally.finite for tally in tallies):
                yield _Change(judge, math.inf, "NaN or infinity", bool(rows))
            elif not all(tally.shapes_match for tally in tallies):
                yield _Change(judge, math.inf, "another shape", False)
            elif judge.measure and rows:
                loss = judge.measure.change(np.vstack(rows))
                yield _Change(judge, loss.spent, str(loss) if loss.value else "unchanged", True)
            else:
                yield _Change(judge, 0, "", False)

    def _example(self, case: _Case, vocabulary: Vocabulary | None) -> Example:
        scene = Scene(self._standard.feed, case.entry.load(), self._legend, vocabulary)
        # A state says little to a person, unless nothing else changed as much.
        (worst, *others), state = case.changes, self._standard.feed.state
        changes = [worst, *(one for one in others if one.judge.places[0] not in state)]
        in_order = sorted(changes[:_SHOWN_OUTPUTS], key=lambda change: min(change.judge.places))
        outputs, given = [self._shown(case, change, scene) for change in in_order], scene.given
        pictures = {panel.picture for shown in outputs for panel in shown.panels}
        drawn_on = given and given.picture and given.picture in pictures
        name = case.entry.name.encode(errors="replace").decode() or f"sample {case.number}"
        return Example(
            name=name, change=worst.words, given=None if drawn_on else given, outputs=tuple(outputs)
        )

    def _shown(self, case: _Case, change: _Change, scene: Scene) -> Shown:
        judge = change.judge
        one, other = ([side[n] for n in judge.places] for side in (case.expected, case.found))
        if one[0].dtype.kind in "OSU":
            return Shown(name=self._title(judge), panels=tuple(plainly(one[0], other[0])))
        one, other = (list(map(numeric, side)) for side in (one, other))
        one, other = (self._standard.cleaned(side, one) for side in (one, other))
        if judge.measure and change.readable:
            panels = judge.measure.show(one, other, scene)
        else:
            panels = plainly(one[0], other[0])
        return Shown(name=self._title(judge), panels=tuple(panels))

    def _title(self, judge: Judge) -> str:
        first, *rest = (self._standard.model.signature.outputs[n].name for n in judge.places)
        return " and ".join([first, *([f"{len(rest)} more"] if rest[1:] else rest)])
