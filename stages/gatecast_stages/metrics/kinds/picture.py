"""Pictures that a model makes, such as an enlarged, cleaned or restyled one."""

from collections.abc import Sequence

import numpy as np

from gatecast_stages.messages.examples import Panel
from gatecast_stages.metrics.kinds.arithmetic import PIXEL_SCALES, energy, is_smooth, share
from gatecast_stages.metrics.kinds.drawing import difference, pictured, planes
from gatecast_stages.metrics.kinds.labels import Labels
from gatecast_stages.metrics.kinds.maps import LEAST_SIDE, Map, is_two_toned
from gatecast_stages.metrics.kinds.measure import Figure, Measure, Sample
from gatecast_stages.metrics.kinds.output import Output
from gatecast_stages.metrics.kinds.scene import Scene
from gatecast_stages.runner import Array

_OVERSHOOT = 0.2
"""Of the span. A model that clips nothing goes a little past black and white."""
_DIMMEST = 0.3


class Picture(Measure):
    """The limit is a PSNR of 47 dB, which costs a model that reaches 35 dB about 0.3 of them."""

    figures = {"of noise": Figure(0.0045)}  # noqa: RUF012

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._span = _span(output) or output.extremes[1] - output.extremes[0] or 1

    @classmethod
    def suits(cls, output: Output) -> bool:
        sides = [axis for axis, size in enumerate(output.shape) if size >= LEAST_SIDE]
        laid_out = output.sees_pictures and len(sides) == 2 and len(output.sizes) <= 3
        if not laid_out or Labels.suits(output) or _holds_probabilities(output):
            return False
        picture = max(output.values[:4], key=np.std).astype(np.float32)
        return bool(_span(output)) and all(is_smooth(picture, axis) for axis in sides)

    def count(self, expected: Sample, found: Sample) -> Array:
        error = np.subtract(expected[0], found[0], dtype=np.float32)
        return np.array([energy(error), error.size])

    def measured(self, rows: Array) -> Sequence[float]:
        return [share(*rows.sum(axis=0)) ** 0.5 / self._span]

    def show(self, expected: Sample, found: Sample, scene: Scene) -> Sequence[Panel]:
        one, other = planes(expected[0]), planes(found[0])
        if one is None or other is None:
            return super().show(expected, found, scene)
        black = next(
            (a for a, b in PIXEL_SCALES if b - a == self._span), self.outputs[0].extremes[0]
        )
        pictures = (pictured(scene.in_rgb((side - black) / self._span)) for side in (one, other))
        return [*pictures, difference(one, other)]


def _holds_probabilities(output: Output) -> bool:
    if not output.within(0, 1):
        return Map.suits(output)
    channels = [size for size in output.sizes if size < LEAST_SIDE]
    if not channels:
        # A page of text is two-toned too, but a layer without an activation makes no mask.
        return output.is_squashed or (is_two_toned(output.pooled) and output.ending != "dense")
    totals = output.values[0].sum(axis=output.shape.index(channels[0]))
    may_be_masks = output.ending == "sigmoid" or channels != [3]
    return np.allclose(totals, 1, atol=0.01) or (may_be_masks and is_two_toned(output.pooled))


def _span(output: Output) -> float | None:
    """Gives the distance from black to white, if nearly all values lie on a usual scale."""
    darkest, lightest = np.quantile(output.pooled, (0.01, 0.99))
    for black, white in PIXEL_SCALES:
        span = white - black
        low, high = (darkest - black) / span, (lightest - black) / span
        if low > -_OVERSHOOT and _DIMMEST < high < 1 + _OVERSHOOT:
            return span
    return None
