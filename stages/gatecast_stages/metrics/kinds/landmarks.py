"""Points of a figure, such as a face, a hand or a body."""

import math
from collections.abc import Sequence

import numpy as np

from gatecast_stages.errors import InputError
from gatecast_stages.messages.examples import Panel
from gatecast_stages.metrics.kinds.measure import Figure, Measure, Sample
from gatecast_stages.metrics.kinds.output import Output
from gatecast_stages.metrics.kinds.scene import Scene
from gatecast_stages.runner import Array

_LEAST_POINTS = 4
_LEAST_SAMPLES = 6
_WIDTHS = (2, 3, 4, 5)
_BY_CHANCE = 1.6
"""Of n values that move on their own, the mean has 1 / n of their variance. This leaves room."""
_LEAST_COMMON = 0.03


class Landmarks(Measure):
    """Each point starts with its two coordinates. A depth or a score may follow them."""

    figures = {  # noqa: RUF012
        "of the figure's diagonal moved": Figure(0.01),
        "of error in the points' other values": Figure(0.2),
    }

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        if not (widths := _widths(output)):
            raise InputError("landmarks need four or more points of 2 to 5 values each")
        self._width = max(widths, key=lambda width: _togetherness(output, width))
        self._values = math.prod(output.sizes)

    @classmethod
    def suits(cls, output: Output) -> bool:
        may_be = output.is_float and output.sees_pictures and output.ending != "softmax"
        if not may_be or output.classifies or len(output.alike) < _LEAST_SAMPLES:
            return False
        return any(_togetherness(output, width) > 1 for width in _widths(output))

    def reads(self, expected: Sample) -> bool:
        return super().reads(expected) and expected[0].size % self._values == 0

    def count(self, expected: Sample, found: Sample) -> Array:
        one, other = (side[0].reshape(-1, self._width).astype(float) for side in (expected, found))
        moved = np.linalg.norm((one - other)[:, :2], axis=1).mean()
        diagonal = np.linalg.norm(np.ptp(one[:, :2], axis=0))
        rest = np.abs(one - other)[:, 2:].sum(), np.abs(one[:, 2:]).sum()
        return np.array([moved / diagonal if diagonal else 0, 1, *rest])

    def show(self, expected: Sample, found: Sample, scene: Scene) -> Sequence[Panel]:
        placed = scene.placed([s[0].reshape(-1, self._width)[:, :2] for s in (expected, found)])
        if placed is None or not scene.given:
            return super().show(expected, found, scene)
        sides = (tuple(map(tuple, points.tolist())) for points in placed)
        return [scene.given.model_copy(update={"points": points}) for points in sides]


def _widths(output: Output) -> list[int]:
    """Lists how many values a point may have."""
    sizes = output.sizes
    if not output.keeps_its_shape or len(sizes) not in (1, 2):
        return []
    fitting = [w for w in _WIDTHS if (sizes[1] == w if sizes[1:] else sizes[0] % w == 0)]
    return [width for width in fitting if math.prod(sizes) >= _LEAST_POINTS * width]


def _togetherness(output: Output, width: int) -> float:
    """Measures how far the points move as one figure. Above 1, that is no chance.

    A figure moves sideways and up by different amounts. In a vector of features or of logits, the
    even and the odd values have no such common movements.
    """
    figures = np.stack([array.ravel()[: math.prod(output.sizes)] for array in output.alike])
    points = figures.reshape(len(figures), -1, width)[..., :2].astype(float)
    moves = points - points.mean(axis=0)
    mostly_negative = np.mean(points < 0) > 0.6  # As logits are, and coordinates are not.
    if mostly_negative or not (variance := np.mean(moves**2)):
        return 0
    shifts = moves.mean(axis=1)
    common = np.linalg.eigvalsh(shifts.T @ shifts / len(shifts))[0] / variance
    return float(common / max(_LEAST_COMMON, _BY_CHANCE / points.shape[1]))
