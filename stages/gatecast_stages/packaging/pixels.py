"""What a client has to do to a picture, once the stages have changed the model's input."""

from collections.abc import Sequence
from typing import Literal

from gatecast_stages.artifact import Encoding, ImageSteps, TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.samples.framing import MODES, Framing, framing, has_channels_last


class Preprocessing(Framing):
    """Resize, crop or pad, and take `pixel * multiply + add`, with pixels from 0 to 255."""

    mode: str
    """As Pillow calls it."""
    channels: str
    interpolation: str
    multiply: tuple[float, ...]
    add: tuple[float, ...]
    layout: Literal["hwc", "chw"]
    dtype: str


def preprocessing(
    source: Sequence[TensorSpec], final: Sequence[TensorSpec], steps: ImageSteps
) -> Preprocessing | None:
    """Works out the steps from the source's and the final inputs, if those are a picture."""
    if len(final) != 1 or len(final[0].shape) not in (3, 4):
        return None
    spec, encoding = final[0], final[0].encoding or Encoding()
    first, middle, last = spec.shape[-3:]
    channels_last = bool(encoding.axes) or has_channels_last(spec.shape)
    height, width, count = (first, middle, last) if channels_last else (middle, last, first)
    if count not in MODES:
        return None
    pixel = steps.scale or (1 / 255 if source[0].dtype.startswith("float") else 1)
    parts = (steps.mean, steps.std, encoding.scale, encoding.offset)
    rows = list(zip(*(_per_channel(part, int(count)) for part in parts), strict=True))
    return Preprocessing(
        mode=MODES[count],
        channels=steps.channels,
        **dict(framing(steps, height, width, int(count))),
        interpolation=steps.interpolation,
        multiply=tuple(float(f"{pixel / std * scale:.7g}") for _, std, scale, _ in rows),
        add=tuple(round(offset - mean / std * scale, 7) + 0.0 for mean, std, scale, offset in rows),
        layout="hwc" if channels_last else "chw",
        dtype=spec.dtype,
    )


def _per_channel(value: float | tuple[float, ...], count: int) -> tuple[float, ...]:
    values = value if isinstance(value, tuple) else (value,)
    if len(values) not in (1, count):
        raise InputError(f"data.image needs 1 or {count} values in mean and in std")
    return values * (count // len(values))
