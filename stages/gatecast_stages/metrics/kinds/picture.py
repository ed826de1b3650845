"""Pictures that a model makes, such as an enlarged, cleaned or restyled one, or a depth map."""

from collections.abc import Sequence

import numpy as np

from gatecast_stages.metrics.kinds.maps import Map, is_two_toned
from gatecast_stages.metrics.kinds.measure import Figure, Measure, Output
from gatecast_stages.runner import Array

_LEAST_SIDE = 16
_SCALES = ((0, 1), (-1, 1), (0, 255))


class Picture(Measure):
    """The limit is a PSNR of 44 dB, which costs a model that reaches 32 dB about 0.3 of them."""

    figures = {"of noise": Figure(0.0065)}  # noqa: RUF012

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._span = _span(output) or output.extremes[1] - output.extremes[0] or 1

    @classmethod
    def suits(cls, output: Output) -> bool:
        sides = [size for size in output.sizes if size >= _LEAST_SIDE]
        channels = [size for size in output.sizes if size < _LEAST_SIDE]
        if len(sides) != 2 or channels not in ([], [3], [4]) or not output.sees_pictures:
            return False
        picture = output.values[0].astype(np.float32)
        if output.within(0, 1) and (
            (output.ending in ("sigmoid", "softmax") and not channels)
            or (
                is_two_toned(output.pooled)
                and output.ending in ("sigmoid", "softmax", "other")
                and output.extremes[0] < 0.01
            )
            or (
                bool(channels)
                and np.allclose(picture.sum(output.shape.index(channels[0])), 1, atol=0.01)
            )
        ):
            return False
        if not output.is_float and output.extremes[1] < 200:
            return False  # The indices of classes.
        steps = [
            np.diff(picture, axis=a).std() for a, size in enumerate(picture.shape) if size in sides
        ]
        smooth = max(steps) < picture.std()
        amounts = not channels and output.extremes[0] >= 0  # Such as depths.
        return bool(smooth and (_span(output) or amounts)) and (
            output.within(0, 1) or not Map.suits(output)
        )

    def count(self, expected: Sequence[Array], found: Sequence[Array]) -> Array:
        error = (expected[0].astype(np.float32) - found[0]).ravel() / self._span
        return np.array([error @ error, error.size], float)

    def measured(self, rows: Array) -> Sequence[float]:
        return np.sqrt(super().measured(rows)).tolist()  # type: ignore[no-any-return]


def _span(output: Output) -> float | None:
    """Gives the distance from black to white, if nearly all values lie on a usual scale."""
    darkest, lightest = np.quantile(output.pooled, (0.01, 0.99))
    for black, white in _SCALES:
        span = white - black
        if darkest > black - 0.2 * span and black + 0.3 * span < lightest < white + 0.2 * span:
            return span
    return None
