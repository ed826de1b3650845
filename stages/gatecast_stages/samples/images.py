"""Turns a picture into a model's input."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps

from gatecast_stages.artifact import ImageSteps, TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.runner import Array
from gatecast_stages.samples.framing import MODES, as_pair, framing, has_channels_last
from gatecast_stages.samples.limits import check_pixels
from gatecast_stages.samples.rows import IMAGE_FORMATS

Image.MAX_IMAGE_PIXELS = None  # Ours is checked instead. Pillow's refuses a phone's largest photos.


class ImageReader:
    def __init__(self, inputs: Sequence[TensorSpec], steps: ImageSteps) -> None:
        if len(inputs) != 1 or len(inputs[0].shape) not in (3, 4):
            raise InputError(
                f"pictures cannot feed a model that takes {'; '.join(map(str, inputs))}. "
                "Give the data as an .npz file, with one array per input"
            )
        self._spec, self._steps = inputs[0], steps
        first, middle, last = self._spec.shape[-3:]
        self.channels_last = has_channels_last(self._spec.shape)
        channels = last if self.channels_last else first
        if channels not in MODES:
            raise InputError(f"the input {self._spec} has no axis of 1, 3 or 4 colour channels")
        self._mode = MODES[channels]
        height, width = (first, middle) if self.channels_last else (middle, last)
        self.framing = framing(steps, height, width, int(channels))
        if steps.crop and self.framing.crop != as_pair(steps.crop):
            size = " x ".join(map(str, as_pair(steps.crop)))
            raise InputError(f"data.image crops to {size}, but the input is {self._spec}")
        self._table = self._pixel_table(int(channels))

    def read(self, path: str) -> Array:
        """One picture, without the batch axis."""
        with opened(path) as file:
            picture = self._resized(in_mode(file, self._mode), path)
            bands = [np.asarray(band) for band in picture.split()]
        if self._steps.channels == "bgr":
            bands[:3] = bands[2::-1]
        planes = [table.take(band) for table, band in zip(self._table, bands, strict=True)]
        return np.stack(planes, axis=-1 if self.channels_last else 0)

    def _pixel_table(self, channels: int) -> Array:
        """The input's value for each channel and each of the 256 pixel values."""
        steps, dtype = self._steps, np.dtype(self._spec.dtype)
        mean, std = np.reshape(steps.mean, (-1, 1)), np.reshape(steps.std, (-1, 1))
        if {len(mean), len(std)} - {1, channels}:
            raise InputError(f"data.image needs 1 or {channels} values in mean and in std")
        scale = steps.scale or (1 / 255 if dtype.kind == "f" else 1)
        table = np.broadcast_to((np.arange(256) * scale - mean) / std, (channels, 256))
        if dtype.kind != "f":
            table = np.rint(table)
            if table.min() < np.iinfo(dtype).min or table.max() > np.iinfo(dtype).max:
                raise InputError(f"data.image gives values that do not fit the input {self._spec}")
        return table.astype(dtype)

    def _resized(self, picture: Image.Image, path: str) -> Image.Image:
        frame = self.framing
        if frame.resize:
            height, width = frame.resized(picture.height, picture.width)
            check_pixels(f"{path} would be resized to", width, height)
            method = Image.Resampling[self._steps.interpolation.upper()]
            picture = picture.resize((width, height), method)
        if not frame.crop or frame.crop == (picture.height, picture.width):
            return picture
        height, width = frame.crop
        check_pixels(f"{path} would be cropped to", width, height)
        canvas = Image.new(self._mode, (width, height), frame.fill)
        canvas.paste(
            picture, (frame.offset(width - picture.width), frame.offset(height - picture.height))
        )
        return canvas


@contextmanager
def opened(path: str) -> Iterator[Image.Image]:
    """Opens a picture upright. Whatever fails as it is decoded is bad input."""
    try:
        # Pillow goes by content, and would hand PostScript named a.jpg to Ghostscript to run.
        with Image.open(path, formats=tuple(IMAGE_FORMATS)) as file:
            check_pixels(f"{path} has", *file.size)
            ImageOps.exif_transpose(file, in_place=True)
            yield file
    except (OSError, ValueError, SyntaxError, TypeError, EOFError, struct.error) as error:
        raise InputError(f"{path} is not a readable picture: {error}") from None


def in_mode(picture: Image.Image, mode: str) -> Image.Image:
    if picture.mode.startswith("I"):  # Pillow clips 16-bit values, where they need scaling.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    elif picture.mode == "F" and (values := np.asarray(picture)).max() <= 1:
        picture = Image.fromarray(np.rint(values.clip(0) * 255).astype(np.uint8))
    if picture.has_transparency_data and mode != "RGBA":
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode == mode else picture.convert(mode)
