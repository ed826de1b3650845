"""Turns arrays into the panels of a report."""

import base64
import io
import math
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from gatecast_stages.messages.examples import Panel
from gatecast_stages.runner import Array

_LONGEST_SIDE = 640
_LEAST_SIDE = 16
_CURVE_POINTS = 600
_WRITTEN_VALUES = 16
_TOP = 5
_PALETTE = np.array(
    [(255, 196, 0), (0, 170, 255), (255, 64, 129), (0, 214, 120), (170, 100, 255), (255, 112, 40),
     (0, 220, 220), (190, 230, 40), (240, 150, 230), (60, 90, 255), (170, 110, 60)]
)  # fmt: skip


def pictured(pixels: Array, text: str = "") -> Panel:
    """Shows rows of pixels from 0 to 1, which are grey or have three colours."""
    picture = Image.fromarray(np.rint(pixels.clip(0, 1) * 255).astype(np.uint8))
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    picture.save(file := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    uri = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return Panel(picture=uri, size=picture.size, text=text)


def planes(array: Array) -> Array | None:
    """Gives an array with two sides as rows, columns and channels. Any other gives None."""
    array = np.squeeze(array)
    if array.ndim == 2:
        array = array[..., None]
    elif array.ndim == 3:
        # The two sides are more like each other than either is like the channels.
        first, middle, last = np.log(np.maximum(array.shape, 1))
        if array.shape[2] > 4 and (array.shape[0] <= 4 or abs(first - middle) > abs(last - middle)):
            array = np.moveaxis(array, 0, -1)
    has_sides = array.ndim == 3 and min(array.shape[:2]) >= _LEAST_SIDE // 2
    return array.astype(np.float32) if has_sides else None


def stretched(arrays: Sequence[Array]) -> list[Array]:
    """Scales them all alike, so that the first reaches from 0 to 1."""
    low, span = arrays[0].min(), np.ptp(arrays[0]) or 1
    return [(array - low) / span for array in arrays]


def tinted(
    picture: Array | None, strength: Array, classes: Array | int = 0, text: str = ""
) -> Panel:
    """Lays a colour for each class over the picture, or over black if its shape is another."""
    colours = _PALETTE[np.asarray(classes, int) % len(_PALETTE)] / 255
    layer = np.dstack([np.broadcast_to(colours, (*strength.shape, 3)), strength.clip(0, 1)])
    aspect = strength.shape[1] / strength.shape[0]
    if picture is None or abs(math.log(picture.shape[1] / picture.shape[0] / aspect)) > 0.1:
        return pictured(layer[..., :3] * layer[..., 3:], text)
    small = Image.fromarray((layer * 255).astype(np.uint8))
    layer = np.asarray(small.resize(picture.shape[1::-1], Image.Resampling.NEAREST)) / 255
    cover = 0.6 * layer[..., 3:]
    return pictured(0.8 * picture * (1 - cover) + layer[..., :3] * cover, text)


def areas(picture: Array | None, one: Array, other: Array, background: float) -> list[Panel]:
    """Shows two planes with a class at each pixel, and where they differ."""
    changed = one != other
    return [
        *(tinted(picture, (side != background) * 1.0, side) for side in (one, other)),
        tinted(picture, changed * 1.0, 2, f"{changed.mean():.2%} of the pixels"),
    ]


def difference(one: Array, other: Array) -> Panel:
    """Shows where two arrays of rows, columns and channels differ."""
    error = np.abs(one - other).max(axis=-1)
    return pictured(error / (error.max() or 1), f"White is {error.max():.2g}")


def ranked(chances: Array, name: Callable[[int], str]) -> Panel:
    best = np.argsort(-chances, kind="stable")[:_TOP]
    return Panel(chances=tuple((name(int(n)), float(chances[n])) for n in best))


def curves(*sides: Array) -> list[Panel]:
    """Shows values in their order. Of a long row it keeps each stretch's lowest and highest."""
    step = math.ceil(2 * max(side.size for side in sides) / _CURVE_POINTS)
    panels = []
    for values in (side.ravel().astype(float) for side in sides):
        if step > 2 and values.size:
            starts = np.arange(0, values.size, step)
            ends = [pick.reduceat(values, starts) for pick in (np.minimum, np.maximum)]
            values = np.column_stack(ends).ravel()
        panels.append(Panel(curve=tuple(values.tolist())))
    return panels


def plainly(one: Array, other: Array) -> list[Panel]:
    """Shows any two arrays: as their values if those are few, as grey planes, or as curves."""
    if one.dtype.kind in "OSU" or max(one.size, other.size) <= _WRITTEN_VALUES:
        return [Panel(text=written(side)) for side in (one, other)]
    mine, theirs = planes(one), planes(other)
    if mine is None or theirs is None or mine.shape != theirs.shape:
        return curves(one, other)
    greys = stretched([side.mean(axis=-1) for side in (mine, theirs)])
    return [*map(pictured, greys), difference(mine, theirs)]


def written(values: Array, most: int = 200) -> str:
    words = (f"{v:.4g}" if isinstance(v, float) else str(v) for v in values.flat[:most].tolist())
    return " ".join(words) + " …" * (values.size > most)
