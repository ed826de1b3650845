"""The options of the stages that turn data into arrays. No config spells these out."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from gatecast_stages.artifact import PictureProcessor, TensorSpec
from gatecast_stages.options import Options


class GeneratorOptions(Options):
    call: str
    inputs: tuple[TensorSpec, ...]
    labelled: bool
    streams: bool = False
    state: tuple[str, ...] = ()
    """The inputs that it need not yield."""
    refresh: bool = True
    """Nothing tells what a function depends on, so it always runs, and what it yields is hashed."""


class WaveformOptions(Options):
    """How a WAV file becomes the input of a model that takes a waveform."""

    rate: Annotated[int, Field(ge=1, le=1_000_000)]
    """The sample rate that the model was trained at, in Hz. Files are resampled to it."""
    frame: Annotated[int, Field(ge=1, le=1 << 28)] | None = None
    """The samples in one call, where the input's length is free. Default: the whole file."""
    hop: PositiveInt | None = None
    """The samples from the start of one frame to the start of the next. Default: the frame."""
    scale: PositiveFloat | None = None
    """The value of full scale. Default: 1 for a float input, and 32768 for an int16 one."""


class ProcessOptions(Options):
    kind: Literal["text", "audio", "images"]
    processor: str | None
    """A hub repo or a folder. None stands for the source model's own."""
    trust: bool
    pictures: PictureProcessor | None = None


class TrialOptions(Options):
    """For trying each usual scaling of pixels on a model."""

    seconds: float | None
    """After this long, no more pictures are tried. Only a mere hint may depend on a clock."""
