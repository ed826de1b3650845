"""The sizes that a picture goes through on its way to an input. Samples and packages share them."""

from collections.abc import Sequence

from gatecast_stages.artifact import Anchor, Dim, Fit, ImageSteps
from gatecast_stages.errors import InputError
from gatecast_stages.frozen import Frozen

MODES: dict[Dim, str] = {1: "L", 3: "RGB", 4: "RGBA"}
"""Pillow's name for each number of channels."""


def has_channels_last(shape: Sequence[Dim]) -> bool:
    first, _, last = shape[-3:]
    return last in MODES and first != 3 and (first != 4 or last == 3)


class Framing(Frozen):
    """The steps of `data.image` that set sizes, with their defaults filled in for one input."""

    resize: int | tuple[int, int] | None
    crop: tuple[int, int] | None
    fit: Fit
    fill: tuple[int, ...]
    """One value for each channel, in RGB order."""
    anchor: Anchor

    def resized(self, height: int, width: int) -> tuple[int, int]:
        """The height and width that a picture of this size is resized to."""
        rows, columns = as_pair(self.resize or (height, width))
        if self.fit == "crop":
            return max(rows, height * columns // width), max(columns, width * rows // height)
        if self.fit == "letterbox":
            ratio = min(rows / height, columns / width)
            return max(1, round(height * ratio)), max(1, round(width * ratio))
        return rows, columns

    def offset(self, spare: int) -> int:
        """Where the picture starts on an axis with this much room to spare, which a crop lacks.

        An odd pixel goes where torchvision's crop and YOLO's letterbox put it.
        """
        if self.anchor == "top-left":
            return 0
        return spare // 2 if self.fit == "letterbox" else round(spare / 2)


def framing(steps: ImageSteps, height: Dim, width: Dim, channels: int) -> Framing:
    """Work out the framing for an input of this size, which may be free."""
    crop = as_pair(steps.crop) if steps.crop else None
    if isinstance(height, int) and isinstance(width, int):
        crop = (height, width)
    resize = steps.resize or steps.crop or crop
    if steps.fit and not resize:
        raise InputError(
            f"data.image has `fit: {steps.fit}`, but the input's size is free. "
            "Add the size, as in `resize: [480, 640]`"
        )
    fill = (steps.fill,) * channels if isinstance(steps.fill, int) else steps.fill
    if len(fill) not in (1, channels):
        raise InputError(f"data.image needs 1 or {channels} values in fill")
    fill *= channels // len(fill)
    return Framing(
        resize=resize,
        crop=crop or (as_pair(resize) if resize and steps.fit else None),
        fit=steps.fit or ("crop" if isinstance(resize, int) else "stretch"),
        fill=(*fill[2::-1], *fill[3:]) if steps.channels == "bgr" else fill,
        anchor=steps.anchor,
    )


def as_pair(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size
