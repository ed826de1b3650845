"""Arithmetic on arrays that several kinds of output share."""

from functools import lru_cache

import numpy as np

from gatecast_stages.runner import Array

PIXEL_SCALES = ((0, 1), (-1, 1), (0, 255))
"""The usual values of black and white."""
_GOLDEN = (5**0.5 - 1) / 2


def share(part: float, whole: float) -> float:
    """Divides, and takes any part of nothing for all of it."""
    return float(part / whole) if whole > 0 else float(part > 0)


def energy(array: Array) -> float:
    return float(np.vdot(array, array))


def thinned(array: Array, most: int) -> Array:
    """Picks at most so many of its rows."""
    return array[spread(len(array), most)] if len(array) > most else array


@lru_cache(16)
def spread(count: int, most: int) -> Array:
    """Picks so many indices, by steps that fall in with no grid."""
    return np.sort((np.arange(most) * _GOLDEN % 1 * count).astype(np.intp))


def sigmoid(values: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(values / 2))


def softmax(rows: Array) -> Array:
    exponentials = np.exp(rows - rows.max(axis=-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=-1, keepdims=True))


def sums_to_one(rows: Array) -> bool:
    """Whether each row is a distribution, give or take the rounding of a quantized softmax."""
    filled = rows.size and rows.shape[1] > 1
    return bool(filled and rows.min() >= 0 and np.abs(rows.sum(axis=1) - 1).max() < 0.05)


def ramp(values: Array, low: float, high: float) -> Array:
    """Rises from 0 to 1. A count that is softened by it varies less between data sets."""
    return np.clip((values - low) / (high - low), 0, 1)


def is_smooth(values: Array, axis: int, roughness: float = 1) -> bool:
    """Whether neighbours differ by under so many standard deviations. In noise they do by 1.4."""
    steps = np.diff(values, axis=axis)
    return bool(steps.size and steps.std() < roughness * values.std())


def as_corners(boxes: Array, already: bool) -> Array:
    """Turns a centre and a size into two corners, unless the boxes are corners already."""
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    return boxes if already else np.hstack([centres - halves, centres + halves])


def overlap(one: Array, other: Array) -> Array:
    """Gives the intersection over union. A box without any area still overlaps itself."""
    thin = 1e-3 * max(np.abs(one).max(initial=0), 1e-6)
    lows, highs = (
        [pick(box[..., :2], box[..., 2:]) for box in (one, other)]
        for pick in (np.minimum, np.maximum)
    )

    def area(low: Array, high: Array) -> Array:
        sides = (high - low + thin).clip(0)
        return np.asarray(sides[..., 0] * sides[..., 1])

    shared = area(np.maximum(*lows), np.minimum(*highs))
    return np.asarray(shared / (sum(map(area, lows, highs)) - shared))


def suppressed(rows: Array, corners: bool, same_object: float, most: int) -> Array:
    """Leaves the best box of each object, as the program that uses the model would.

    Each row holds a box, its score and its class, and the best row comes first. Two boxes of one
    class show the same object if they overlap by `same_object` or more.
    """
    kept: list[Array] = []
    while len(rows) and len(kept) < most:
        kept.append(rows[0])
        boxes = as_corners(rows[:, :4], corners)
        apart = (overlap(boxes[:1], boxes[1:]) < same_object) | (rows[1:, 5] != rows[0, 5])
        rows = rows[1:][apart]
    return np.reshape(kept, (-1, 6))
