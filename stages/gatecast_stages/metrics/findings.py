"""Notices samples in which the source finds nothing, such as no box, no mask or no speech.

On those, a model that can never find anything equals its source, and int8 ranges that are taken
from them make just such a model.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gatecast_stages.metrics.judges import STATE, Judge, numeric
from gatecast_stages.metrics.kinds.classes import Classes
from gatecast_stages.metrics.kinds.detection import Detection
from gatecast_stages.metrics.kinds.heads import levels_of
from gatecast_stages.metrics.kinds.maps import Map, is_plane
from gatecast_stages.metrics.kinds.measure import FOUND, Measure, Sample
from gatecast_stages.metrics.kinds.output import Output
from gatecast_stages.runner import Array

_FILLINGS = (0, -1)


class Findings:
    """Watches the source's outputs, until one of them shows something."""

    def __init__(self, judges: Sequence[Judge]) -> None:
        judges = [judge for judge in judges if judge.kind != STATE]
        self._standard = judges[0].standard if judges else None
        self._results = [place for judge in judges for place in judge.places]
        measured = [(j.measure, j.places) for j in judges if j.measure and j.standard.lossy]
        self._places = {o: n for m, at in measured for o, n in zip(m.outputs, at, strict=True)}
        self._measures = list(_finders([measure for measure, _ in measured]))
        self._sought = self._found = self._filled = False

    @property
    def none(self) -> bool:
        return not self._found and (self._sought or (bool(self._results) and not self._filled))

    def add(self, expected: Sample) -> None:
        if self._found or not self._standard or (self._filled and not self._measures):
            return
        arrays = list(map(numeric, expected))
        self._filled = self._filled or not all(_is_filling(arrays[n]) for n in self._results)
        arrays = self._standard.cleaned(arrays, arrays)
        for measure in self._measures:
            own = [arrays[self._places[output]] for output in measure.outputs]
            if measure.reads(own) and (found := measure.finds(own)) is not None:
                self._sought, self._found = True, self._found or found
        if self._filled and not self._sought:
            self._measures = []  # This model is of no kind that looks for things.


def _is_filling(array: Array) -> bool:
    """Whether it is an empty list, or one that holds only what marks unused rows."""
    return any(bool(np.all(array == value)) for value in _FILLINGS)


def _finders(measures: Sequence[Measure]) -> Iterator[Measure]:
    """Kinds are recognised by what is found, so an output that is empty is given another look."""
    guessed = [m for m in measures if not (m.outputs[0].stated or isinstance(m, Detection))]
    yield from (measure for measure in measures if measure not in guessed)
    in_head: Sequence[Output] = ()
    if levels := list(levels_of([output for measure in guessed for output in measure.outputs])):
        yield (head := Detection(levels))
        in_head = head.outputs
    for measure in guessed:
        first, *others = measure.outputs
        if not any(output in in_head for output in measure.outputs):
            yield measure if others else _as_empty(first) or measure


def _as_empty(output: Output) -> Measure | None:
    if not (output.is_float and output.is_regular and output.sizes):
        return None
    peak = output.extremes[1]
    if (output.ending == "sigmoid" and peak < FOUND) or (is_plane(output) and peak < -1):
        return Map(output)
    if output.sees_pictures and len(output.sizes) == 3:
        classes = Classes(output)
        if all(classes.finds([array]) is False for array in output.alike):
            return classes
    return None
