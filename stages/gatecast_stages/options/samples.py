"""The options of the stages that turn data into arrays. No config spells these out."""

from typing import Literal

from gatecast_stages.artifact import PictureProcessor, TensorSpec
from gatecast_stages.options import Options


class GeneratorOptions(Options):
    call: str
    inputs: tuple[TensorSpec, ...]
    labelled: bool
    refresh: bool = True
    """Nothing tells what a function depends on, so it always runs, and what it yields is hashed."""


class ProcessOptions(Options):
    kind: Literal["text", "audio", "images"]
    processor: str | None
    """A hub repo or a folder. None stands for the source model's own."""
    trust: bool
    pictures: PictureProcessor | None = None
