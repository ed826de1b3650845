"""Catches calibration data that is normalised twice, or not at all, where its range shows it.

Such data gives ranges that real inputs do not fit. The gate would compare on it too, and pass.
"""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from gatecast_stages.artifact import ImageSteps
from gatecast_stages.errors import InputError
from gatecast_stages.graph import Graph
from gatecast_stages.messages.feed import Feed
from gatecast_stages.runner import Array
from gatecast_stages.samples.stream import Samples

_SAMPLES = 16
_COLOURS = (1, 3, 4)
_NORMALISED_PEAK = 8
_PIXEL_SIZED = 50
"""A divisor or a mean of this size is meant for values from 0 to 255."""
_SLACK = 0.02
"""Of a range's width: bicubic resampling in float overshoots."""
_FILLED = 0.6
"""Pictures reach across most of their range. Noise that merely fits inside one does not."""
_ARITHMETIC = ("add", "sub", "mul", "div", "transpose", "cast", "identity", "pad")


def check_not_normalised_again(graph: Graph, extremes: Mapping[str, Array]) -> None:
    """Follows each picture through the arithmetic in front of the model's first layer."""
    for name in graph.inputs:
        shape, tensor = graph.tensors[name].shape or (), name
        while len(shape) == 4 and {shape[1], shape[3]} & set(_COLOURS) and tensor in extremes:
            readers = [op for op in graph.consumers[tensor] if op.type.lower() != "shape"]
            if len(readers) != 1 or readers[0].type.lower() not in _ARITHMETIC:
                break
            if (result := readers[0].outputs[0]) not in extremes:
                break
            (low, high), (new_low, new_high) = extremes[tensor], extremes[result]
            shrunk = 0 < _PIXEL_SIZED * (new_high - new_low) < high - low
            shifted = new_high < -_PIXEL_SIZED
            if max(-low, high) <= _NORMALISED_PEAK and (shrunk or shifted):
                raise InputError(
                    f'the input "{name}" is normalised twice: the data spans {low:.3g} to '
                    f"{high:.3g}, and the model's own {readers[0].type} turns that into "
                    f"{new_low:.3g} to {new_high:.3g}. It takes pixels from 0 to 255. For "
                    "pictures, say `--image 0..255`, or `image: 0..255` under `data`"
                )
            tensor = result


def check_arrays(feed: Feed) -> None:
    """Refuse arrays whose range belies what the model says it takes. They are fed as they are."""
    steps, arrays = feed.image, feed.path and feed.path.suffix.lower() in (".npy", ".npz")
    stated = np.any(steps.mean) or np.any(np.not_equal(steps.std, 1))
    if not (stated and (arrays or feed.prepared)) or len(feed.inputs) != 1:
        return
    (spec,) = feed.inputs
    if spec.dtype != "float32" or len(spec.shape) != 4 or 3 not in spec.shape[1::2]:
        return
    if {np.size(steps.mean), np.size(steps.std)} - {1, 3}:
        return
    others = (0, 2, 3) if spec.shape[1] == 3 else (0, 1, 2)
    pictures = (entry.load()[0] for entry in islice(Samples(feed), _SAMPLES))
    lows, highs = zip(*((one.min(others), one.max(others)) for one in pictures), strict=True)
    found = np.stack([np.min(lows, axis=0), np.max(highs, axis=0)])
    if mistake := mistake_in(found, steps):
        wanted = _normalised(_pixels(steps), steps)
        raise InputError(
            f'the calibration data for "{spec.name}" {mistake}: it spans {found.min():.3g} to '
            f"{found.max():.3g}, and the model takes {wanted.min():.3g} to {wanted.max():.3g}. "
            "Arrays are fed as they are. Correct them, or say under `data.image` how they were made"
        )


def mistake_in(found: Array, steps: ImageSteps) -> str | None:
    """Name the mistake behind these extremes: each channel's lowest value, then its highest."""
    right = _normalised(_pixels(steps), steps)
    if _fills(found, right):
        return None
    return next((said for said, limits in _mistakes(right, steps) if _fills(found, limits)), None)


def _mistakes(right: Array, steps: ImageSteps) -> Iterator[tuple[str, Array]]:
    pixels = _pixels(ImageSteps(scale=1))
    yield "is not normalised", pixels
    if np.ptp(right) * _FILLED > 1:  # Otherwise dull pictures would look like this.
        yield "is scaled but not normalised", pixels / 255
    yield "is normalised without being scaled", _normalised(pixels, steps)
    yield "is scaled twice", _normalised(_pixels(steps) / 255, steps)
    yield "is normalised twice", _normalised(right, steps)
    yield "has its channels in the other order", right[:, ::-1]


def _pixels(steps: ImageSteps) -> Array:
    return np.array([[0.0] * 3, [255 * (steps.scale or 1 / 255)] * 3])


def _normalised(limits: Array, steps: ImageSteps) -> Array:
    return np.asarray((limits - np.array(steps.mean)) / np.array(steps.std))


def _fills(found: Array, limits: Array) -> bool:
    width = limits[1] - limits[0]
    inside = (found >= limits[0] - _SLACK * width) & (found <= limits[1] + _SLACK * width)
    return bool(inside.all() and (found[1] - found[0] >= _FILLED * width).any())
