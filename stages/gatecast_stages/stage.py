"""What a toolchain, a format, a source and a stage declare, and what a stage is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import Field, JsonValue

from gatecast_stages.artifact import Artifact, Signature, Traits
from gatecast_stages.frozen import Frozen
from gatecast_stages.messages.feed import Feed
from gatecast_stages.options import Options
from gatecast_stages.options.load import LoadOptions

OptionsT = TypeVar("OptionsT", bound=Options)
Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Lock:
    """Declares a toolchain."""

    name: str
    pythons: tuple[str, ...] = ("3.11", "3.12", "3.13")
    """The versions that its packages support, oldest first."""
    file: Path | None = None
    """Its pinned requirements. Default: `locks/<name>.txt` in gatecast."""


@dataclass(frozen=True)
class Format:
    """A kind of model file. Functions are named as `module:attribute` and run in `toolchain`."""

    name: str
    filename: str
    toolchain: str
    describe: str
    """A function from a path to a `Description`."""
    runner: str
    """The `Runner` class of the format's own runtime."""
    editor: str | None = None
    """The `Editor` class, for a format whose graph can be read and changed."""
    preload: tuple[str, ...] = ()
    """Slow imports that the functions above make only when called."""


@dataclass(frozen=True)
class Stage:
    """One way to do one kind of step on one format."""

    kind: str
    takes: str
    gives: str | None
    """The output's format, or None where no model comes out."""
    toolchain: str
    run: str
    """`module:function`, which takes a `Job` and returns a `Product` or None."""
    options: type[Options] = Options
    via: str | None = None
    """Tells apart stages of one kind between the same formats. The first is the default."""
    preload: tuple[str, ...] = ()
    """Slow imports that `run` makes only when called, so that a worker can make them early."""


@dataclass(frozen=True)
class Source:
    """One way to name a model in a config: a prefix such as `timm:`, or a test of a path."""

    name: str
    format: str
    toolchain: str
    run: str
    prefix: str | None = None
    suffixes: tuple[str, ...] = ()
    marker: str | None = None
    """For a folder: the file inside it that gives its kind away."""
    preload: tuple[str, ...] = ()

    @property
    def stage(self) -> Stage:
        return Stage(
            "load", "", self.format, self.toolchain, self.run, LoadOptions, self.name, self.preload
        )


class Product(Frozen):
    """What a stage has to say, beside the files that it wrote."""

    signature: Signature | None = None
    """The signature that the options asked for, where that is not the input's."""
    traits: Traits | None = None
    facts: dict[str, JsonValue] = Field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    unchanged: bool = False
    """The stage found nothing to do, and wrote nothing."""


class Receipt(Frozen):
    """A worker's answer to a job."""

    product: Product
    seconds: float
    reads: list[Path]
    variables: tuple[str, ...] = ()
    """The environment variables that the user's code looked at."""


@dataclass(frozen=True)
class Job(Generic[OptionsT]):
    """A stage's input. The working directory is the config's folder."""

    options: OptionsT
    destination: Path
    """Where the model goes. Other files beside it become part of the artifact."""
    scratch: Path
    progress: Progress
    input: Artifact | None = None
    feed: Feed | None = None
    """The calibration data, for a stage that reads it."""
    sides: Mapping[str, Path] = field(default_factory=dict)
    """Folders that earlier stages made for this model, by stage kind."""
    reads: set[Path] = field(default_factory=set)
    """Files outside the store that the result depends on. The stage reruns when one changes."""

    @property
    def model(self) -> Artifact:
        assert self.input is not None, "a source has no input model"
        return self.input
