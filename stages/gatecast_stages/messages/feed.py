"""All that a worker needs in order to read a set of samples."""

from pathlib import Path

from pydantic import Field

from gatecast_stages.artifact import ImageSteps, TensorSpec
from gatecast_stages.frozen import Frozen


class Survey(Frozen):
    """What the samples show of the inputs, where the model leaves that open."""

    sizes: tuple[dict[str, int], ...] = ()
    """Of the free dimensions: a typical sample's, and then others that the source accepts."""
    example: int = 0
    """The place of that sample."""
    constants: dict[str, int] = Field(default_factory=dict)
    """The inputs that are one integer, the same in every sample, such as a sample rate."""


class Feed(Frozen):
    inputs: tuple[TensorSpec, ...]
    """The source model's inputs. Every sample is in their terms."""
    path: Path | None = None
    """None stands for generated inputs."""
    digest: str = ""
    image: ImageSteps = Field(default_factory=ImageSteps)
    labelled: bool = False
    truth: Path | None = None
    """A file with the `Truth`, where the labels are no classes. `digest` covers it."""
    classes: dict[str, int] = Field(default_factory=dict)
    """The index of each label that is not one already."""
    class_names: tuple[str, ...] = ()
    """By index, from `data.classes` or else from the model. Only `metadata` is given them."""
    classifier: bool | None = None
    kinds: dict[str, str] = Field(default_factory=dict)
    """What the source says that its outputs are."""
    prepared: bool = False
    """Whether `path` is a folder of arrays in the store, and not the user's data."""
    dims: dict[str, int] = Field(default_factory=dict)
    """The size of each free dimension in generated inputs."""
    survey: Survey = Field(default_factory=Survey)
    streams: bool = False
    """Whether the samples are consecutive frames, for a model that has a state."""
    state: dict[int, int] = Field(default_factory=dict)
    """The places of the outputs that are fed back, each with the place of its input."""
    presumed: bool = False
    """Whether they only look like a state. The data then holds them, and they are judged too."""

    @property
    def state_inside(self) -> bool:
        return self.streams and not self.state

    @property
    def state_names(self) -> list[str]:
        """The inputs that the data need not hold."""
        return [self.inputs[place].name for place in self.state.values() if not self.presumed]

    @property
    def data_inputs(self) -> tuple[TensorSpec, ...]:
        return tuple(spec for spec in self.inputs if spec.name not in self.state_names)

    def judged_by_effect(self, outputs: int) -> list[int]:
        """The places of the state outputs, unless the model has no other outputs to judge."""
        return list(self.state) if len(self.state) < outputs and not self.presumed else []

    @property
    def identity(self) -> str:
        """What a store key takes from the data. It does not depend on where the data is."""
        return self.model_dump_json(exclude={"path", "dims", "truth"} if self.path else None)
