"""Classes that the model has already picked: indices, names, or yes and no."""

from collections.abc import Sequence

import numpy as np

from gatecast_stages.messages.examples import Panel
from gatecast_stages.metrics.kinds.drawing import areas, planes, written
from gatecast_stages.metrics.kinds.measure import Figure, Measure, Sample
from gatecast_stages.metrics.kinds.output import Output
from gatecast_stages.metrics.kinds.scene import Scene
from gatecast_stages.runner import Array

MOST_SMALL_LABELS = 200
"""A narrow integer that goes past this holds levels, as a picture's bytes do."""


class Labels(Measure):
    """Counts the labels that differ. One that fills most positions is the background."""

    figures = {"of the labels changed": Figure(0.04)}  # noqa: RUF012
    could_mislead = False

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        labels, counts = np.unique(output.pooled, return_counts=True)
        common = output.sizes and 2 * counts.max() > counts.sum()
        self._background = labels[counts.argmax()] if common else np.nan

    @classmethod
    def suits(cls, output: Output) -> bool:
        wide = output.values[0].itemsize > 2
        return not output.is_float and (wide or output.within(0, MOST_SMALL_LABELS))

    def show(self, expected: Sample, found: Sample, scene: Scene) -> Sequence[Panel]:
        one, other = (np.squeeze(side[0]) for side in (expected, found))
        if one.ndim == 2 and planes(one) is not None:
            return areas(scene.picture, one, other, self._background)
        if not one.ndim:
            return [Panel(text=scene.class_name(int(side))) for side in (one, other)]
        return [Panel(text=written(side)) for side in (one, other)]

    def count(self, expected: Sample, found: Sample) -> Array:
        changed = expected[0] != found[0]
        counted = changed | (expected[0] != self._background)
        return np.array([changed.sum(), counted.sum()], float)
