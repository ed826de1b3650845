"""Takes boxes, masks and target pictures along as their picture is resized, cut and padded."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from gatecast_stages.messages.feed import Feed
from gatecast_stages.metrics.labelled.reader import UnscorableError
from gatecast_stages.runner import Array
from gatecast_stages.samples.images import ImageReader, opened


@dataclass(frozen=True)
class Frame:
    """Where one picture lies in the input. Each pair is along x and then y, in pixels."""

    original: Array
    resized: Array
    offset: Array
    whole: Array
    """The size of the input."""

    @property
    def visible(self) -> tuple[Array, Array]:
        """The corners of the part of the input that is no padding."""
        return self.offset.clip(0), np.minimum(self.offset + self.resized, self.whole)

    def aligned(
        self, output: Array, label: Image.Image, method: Image.Resampling
    ) -> tuple[Array, Array]:
        """Gives the same part of both at the output's resolution. Its first axes are y and x."""
        scale = np.array(output.shape[1::-1]) / self.whole
        size, offset = (np.rint(v * scale).astype(int) for v in (self.resized, self.offset))
        size = size.clip(1)
        wanted = np.asarray(label.resize((size[0], size[1]), method))
        start, end = offset.clip(0), np.minimum(offset + size, output.shape[1::-1])
        (left, top), (right, bottom) = start - offset, end - offset
        return output[start[1] : end[1], start[0] : end[0]], wanted[top:bottom, left:right]

    def planes(self, output: Array, channels_last: bool) -> Array | None:
        """Gives an output as y, x and channels, if it has the proportions of the input."""
        planes = output[0] if output.ndim == 4 else output
        if planes.ndim == 3:
            first = np.moveaxis(planes, 0, -1)
            last = (channels_last or planes.shape[-1] == 1) and len(planes) != 1
            layouts = [planes, first] if last else [first, planes]
        else:
            layouts = [planes[..., None]] if planes.ndim == 2 else []
        for layout in layouts:
            height, width = layout.shape[:2]
            expected = height * self.whole[0] / self.whole[1]
            if min(height, width) > 1 and abs(width - expected) <= max(1, 0.05 * width):
                return layout
        return None


class Frames:
    def __init__(self, feed: Feed) -> None:
        if feed.prepared:
            raise UnscorableError(
                "the labels cannot follow the pictures through the model's own processor. "
                "State its steps as `data.image`"
            )
        reader = ImageReader(feed.data_inputs, feed.image)
        self._framing, self.channels_last = reader.framing, reader.channels_last
        self._last: tuple[str, Frame] | None = None

    def of(self, path: str) -> Frame:
        if not self._last or self._last[0] != path:
            with opened(path) as picture:
                width, height = picture.size
            framing = self._framing
            resized = np.array(framing.resized(height, width)[::-1])
            whole = np.array(framing.crop[::-1]) if framing.crop else resized
            offset = np.array([framing.offset(int(spare)) for spare in whole - resized])
            self._last = path, Frame(np.array([width, height]), resized, offset, whole)
        return self._last[1]


def same_proportions(one: tuple[float, float] | Array, other: Array) -> bool:
    """Whether two sizes can be of one picture, up to the rounding of a smaller copy."""
    return bool(abs(one[0] * other[1] - one[1] * other[0]) <= 2 * max(*one, *other))
