"""Finds the steps that do what a library's picture processor does, by running it.

A processor's settings do not say: EfficientNet's divides by its std twice, for one.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gatecast_stages.artifact import Dim, ImageSteps, PictureProcessor, TensorSpec, Traits
from gatecast_stages.runner import Array
from gatecast_stages.samples.images import ImageReader

_SIZES = ((601, 97), (391, 523))
"""A strip meets any limit on the long side. Between them, pictures both grow and shrink."""
_COLOUR = (200, 120, 40)
_LEVELS = 1.0
"""The mean difference, in pixel values, that rounding in another library's resize explains."""


@dataclass(frozen=True)
class RealProcessor:
    call: Callable[[Image.Image], Array]
    """Gives a picture's array, with the channels first and no batch axis."""
    channels: int
    side: int
    """The side of the square pictures that it is tried on."""
    scratch: Path

    @cached_property
    def size(self) -> tuple[int, int]:
        """The height and width that it gives for a square picture."""
        return self._black.shape[-2], self._black.shape[-1]

    @property
    def varies(self) -> bool:
        """Whether the size that it gives follows the picture's."""
        return any(wanted.shape != self._black.shape for _, wanted in self._trials)

    def scaling(self, scale: float) -> ImageSteps | None:
        """Measures the mean, std and channel order. None where no such values describe it."""
        if self.channels not in (1, 3) or self._black.shape[:-2] != (self.channels,):
            return None
        flats = (self._black, self._flat((255, 255, 255)), self._flat(_COLOUR))
        inside = np.abs(flats[1] - flats[0]).sum(0).argmax()  # Padding does not change.
        black, white, coloured = (flat.reshape(self.channels, -1)[:, inside] for flat in flats)
        if (white <= black).any():
            return None
        std = 255 * scale / (white - black)
        seen = 255 * (coloured - black) / (white - black)
        given = np.asarray(self._in_mode(Image.new("RGB", (1, 1), _COLOUR))).ravel()
        for order, colour in (("rgb", given), ("bgr", given[::-1])):
            if np.allclose(seen, colour, atol=_LEVELS):
                found = {"mean": _rounded(-black * std), "std": _rounded(std), "channels": order}
                return ImageSteps.model_validate({"scale": scale, **found})
        return None

    def first_match(self, candidates: Iterable[ImageSteps]) -> ImageSteps | None:
        """The first steps that give what the processor gives, on every test picture."""
        spec = TensorSpec(name="x", dtype="float32", shape=(1, self.channels, "height", "width"))
        for steps in candidates:
            reader = ImageReader([spec], steps)
            level = (steps.scale or 1 / 255) / np.reshape(steps.std, (-1, 1, 1))
            pairs = ((reader.read(str(path)), wanted) for path, wanted in self._trials)
            if all(_alike(found / level, wanted / level) for found, wanted in pairs):
                return steps
        return None

    @cached_property
    def _black(self) -> Array:
        return self._flat((0, 0, 0))

    def _flat(self, colour: tuple[int, int, int]) -> Array:
        picture = Image.new("RGB", (self.side, self.side), colour)
        return np.asarray(self.call(self._in_mode(picture)), np.float64)

    @cached_property
    def _trials(self) -> list[tuple[Path, Array]]:
        """Pictures of coarse noise, on which another filter or scale shows, with their arrays."""
        random, trials = np.random.default_rng(0), []
        for width, height in _SIZES:
            noise = Image.fromarray(random.integers(0, 256, (height // 4, width // 4, 3), np.uint8))
            picture = self._in_mode(noise.resize((width, height), Image.Resampling.BICUBIC))
            picture.save(path := self.scratch / f"{width}x{height}.bmp")
            trials.append((path, np.asarray(self.call(picture))))
        return trials

    def _in_mode(self, picture: Image.Image) -> Image.Image:
        return picture.convert("L") if self.channels == 1 else picture


def timm_traits(pretrained: dict[str, Any], shape: Sequence[Dim], scratch: Path) -> Traits:
    """Finds how pictures become an input of this shape, by a timm model's `pretrained_cfg`."""
    from timm.data import resolve_data_config  # It takes seconds, and not every toolchain has it.

    settings = resolve_data_config(pretrained_cfg=pretrained)
    channels, *trained = settings["input_size"]
    sides = zip(shape[-2:], trained, strict=True)
    height, width = (side if isinstance(side, int) else default for side, default in sides)
    settings["input_size"] = (channels, height, width)
    resized = tuple(math.floor(side / settings["crop_pct"]) for side in (height, width))
    steps = ImageSteps(
        resize=resized[0] if height == width and settings["crop_mode"] != "squash" else resized,
        crop=(height, width),
        mean=settings["mean"],
        std=settings["std"],
        interpolation=settings["interpolation"],
    )
    if RealProcessor(timm_transform(settings), channels, height, scratch).first_match([steps]):
        return Traits(image=steps)
    needed = PictureProcessor(name="timm.data.create_transform", settings=settings)
    return Traits(image=steps, picture_processor=needed)


def timm_transform(settings: dict[str, Any]) -> Callable[[Image.Image], Array]:
    """Builds timm's own preprocessing of one picture."""
    from timm.data import create_transform

    composed = create_transform(**settings)
    return lambda picture: composed(picture).numpy()


def _alike(found: Array, wanted: Array) -> bool:
    """Whether two pictures agree within a shift of one, as libraries place odd crops apart."""
    if found.shape != wanted.shape:
        return False
    shifted = (np.roll(found, shift, (1, 2)) for shift in product((0, -1, 1), repeat=2))
    return any(np.abs(one - wanted)[:, 1:-1, 1:-1].mean() < _LEVELS for one in shifted)


def _rounded(values: Array) -> tuple[float, ...]:
    """Rounds away the noise of float32."""
    return tuple(float(f"{value:.6g}") + 0.0 for value in values)
