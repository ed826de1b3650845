"""What gatecast's own formats and those of plugins declare, and what a stage is given."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import Field, JsonValue

from gatecast_stages.artifact import Artifact, Signature, Traits
from gatecast_stages.errors import CrashedError
from gatecast_stages.frozen import Frozen
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.measurements import Place
from gatecast_stages.options import Options
from gatecast_stages.options.load import LoadOptions

OptionsT = TypeVar("OptionsT", bound=Options)
Progress = Callable[[int, int], None]
CONVERSIONS = ("export", "convert")
"""The kinds of stage from which the planner makes routes between formats."""


@dataclass(frozen=True)
class Lock:
    """Declares a toolchain."""

    name: str
    pythons: tuple[str, ...] = ("3.11", "3.12", "3.13")
    """The versions that its packages support, oldest first."""
    file: Path | None = None
    """Its pinned requirements. Default: `locks/<name>.txt` in gatecast."""


@dataclass(frozen=True)
class Usage:
    """How the script in a package runs a model without gatecast."""

    requirement: str
    imports: str
    run: str
    """Code from `path`, `inputs` by name and the outputs' `names` to a list `outputs`. It is a
    Jinja template, which is given the `model`. For a model with a workload, it is the whole script,
    whose argument is a text or a WAV file."""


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
    title: str = ""
    """What messages call it. Default: its name."""
    usage: Usage | None = None
    """With it, the format has the `package` stage."""
    port_scales: str | None = None
    """A function from a path to the `Scales` of integer inputs and outputs, for `compare`."""
    from_code: bool = False
    """Whether the file is JSON that names code, from which each process builds the model again."""
    obstacle: Callable[[Artifact], str | None] = lambda _: None
    """Says why a model failed to run, where its ops tell more than the runtime's error does."""
    prepare: str | None = None
    """For models with a `Workload`: a stage's function that writes the data as their samples."""
    layer_errors: str | None = None
    """A function like `measuring.layer_errors:measure`, for a format that has no editor."""
    competes: bool = False
    """Whether `best` tries its targets unasked. Those are `NAME` and each `NAME-...`."""

    def __str__(self) -> str:
        return self.title or self.name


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
    lossy: bool = False
    """Whether its gate allows what quantization loses. Every `quantize` is lossy. With the
    option `mode: static`, it has that mode's latency budget and needs `calibrate` before it."""
    calibrates_itself: bool = False
    """Whether its static mode needs no `calibrate` before it. Its options' `reads_data` gets it the
    samples, as `job.feed`."""
    from_source: str | None = None
    """The format of the source from which it starts again, passing over the stages between. That
    source's folder is `job.sides["source"]`."""
    needs_float: bool = False
    """Whether it cannot follow a lossy stage."""
    changes_function: bool = False
    """Whether the model may compute something else afterwards, which `from_source` would undo."""
    embeds: str | None = None
    """What it puts into the file that a later stage would lose, such as "labels"."""
    ends_chain: bool = False
    requires: str | None = None
    """A package of its toolchain that some platforms lack."""
    tool: Callable[[Any], str | None] = lambda _: None
    """From its options to the upstream tool that a reproducer reruns, in `rerun_stage.TOOLS`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "lossy", self.lossy or self.quantizes)

    @property
    def quantizes(self) -> bool:
        return self.kind == "quantize"

    @property
    def converts(self) -> bool:
        return self.kind in CONVERSIONS

    @property
    def changes_format(self) -> bool:
        """A stage of any kind may, though routes are made only of those that convert."""
        return self.gives not in (None, self.takes)

    @property
    def calibrates(self) -> bool:
        return self.kind == "calibrate"


@dataclass(frozen=True)
class Source:
    """One way to name a model in a config: a prefix such as `timm:`, or a test of a path.

    Where several fit, a target starts from the first from which a route leads to it.
    """

    name: str
    format: str
    toolchain: str
    run: str
    prefix: str | None = None
    suffixes: tuple[str, ...] = ()
    marker: str | None = None
    """For a folder: the file inside it that gives its kind away."""
    preload: tuple[str, ...] = ()
    keys: tuple[str, ...] = ("outputs", "signature")
    """The optional keys of `SourceKeys` that it reads. All sources read `model` and `inputs`."""
    title: str | None = None
    """What messages call such models, in the plural. Default: its name."""
    argument: str = "NAME"
    """What follows the prefix, as messages write it."""
    names_code: bool = False
    """Whether that is a function of the user's, as `file.py:function`."""
    gives_traits: bool = True
    """Whether its models may bring `Traits`, such as how their pictures are scaled."""

    @property
    def stage(self) -> Stage:
        return Stage(
            "load", "", self.format, self.toolchain, self.run, LoadOptions, self.name, self.preload
        )


@dataclass(frozen=True)
class Target:
    """A flow that a config can name. The planner adds the conversions that reach its format."""

    name: str
    description: str
    format: str
    stages: tuple[str | Mapping[str, Any], ...]
    """Written as the entries of a config's `stages` are."""
    optional: tuple[str, ...] = ()
    """The stages that run only where the config sets one of their options."""
    with_8_bits: str | None = None
    """For a target with fewer bits: the one to advise where its outputs are wrong."""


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
    progress: Callable[[int, int | None], None]
    """Takes how much is done, and the total. A search cannot know its total, and gives None."""
    input: Artifact | None = None
    feed: Feed | None = None
    """The calibration data, for a stage that reads it."""
    sides: Mapping[str, Path] = field(default_factory=dict)
    """Folders that earlier stages made for this model, by stage kind."""
    reads: set[Path] = field(default_factory=set)
    """Files outside the store that the result depends on. The stage reruns when one changes."""
    place: Place | None = None
    """For a stage that times candidates: the runtime that the gate will time its output in."""
    marks: Path | None = None
    """The folder in which `trying` keeps its files. It outlives a crash."""

    @property
    def model(self) -> Artifact:
        assert self.input is not None, "a source has no input model"
        return self.input

    @contextmanager
    def trying(self, candidate: str) -> Iterator[None]:
        """Marks the running of a model that the stage can do without. If the runtime ends the
        process meanwhile, the stage starts again, and this then raises for that candidate."""
        mark = (self.marks or self.scratch) / sha256(candidate.encode()).hexdigest()
        if mark.exists():
            raise CrashedError("the runtime crashed on this model")
        mark.touch()
        try:
            yield
        finally:
            mark.unlink()
