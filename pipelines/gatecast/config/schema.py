"""The keys of a config. Their docstrings become the JSON Schema's descriptions."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from gatecast.config.data import Data
from gatecast.config.gate_settings import GateSettings
from gatecast.config.nightly import NightlyKeys
from gatecast_stages.options.load import SourceKeys

NAME_PATTERN = r"^[^\W_][\w.\- ]{0,99}$"
"""A name becomes a folder and a Prefect deployment."""

Name = Annotated[str, Field(pattern=NAME_PATTERN)]


class Config(NightlyKeys, SourceKeys):
    name: Name
    """The folder and the deployment of this model. Default: the file's stem. Where that holds a
    sign, hyphens join its words. A name has no slash, and starts with a letter or a digit."""
    trust: bool | tuple[str, ...] = False
    """Which sources may run code that they hold, each as this config writes it. True: `model`."""
    data: Data = Field(default_factory=Data)
    """The samples for calibration and for the verdict."""
    state: dict[str, str] | Literal["internal"] = Field(default_factory=dict)
    """Each output that is fed back on the next call, with its input. `internal`: the model keeps
    its state itself. Either makes the samples consecutive frames."""
    targets: Annotated[list[Any], Field(min_length=1)] | None = None
    """Built-in flows, each as a name or as `name: {options}`."""
    stages: Annotated[list[Any], Field(min_length=1)] | None = None
    """One chain spelled out, in place of `targets`."""
    gate: GateSettings = Field(default_factory=GateSettings)
    """Budgets and settings for every gate."""
    hardware: Literal["portable", "host"] = "portable"
    """`portable` keeps an int8 model right on x86 without VNNI. `host` drops that promise."""
    goal: Literal["latency", "size", "accuracy"] = "latency"
    """What the search for repairs prefers, among the models that meet every budget."""
    requirements: tuple[Annotated[str, Field(pattern=r"^\w")], ...] = ()
    """Packages that the model's code or a `python` stage needs."""
    interpreter: str | None = None
    """A Python of your own, in place of the toolchain that loads the model. It needs `numpy`,
    `pillow`, `pydantic` and `safetensors`, and for an export `onnx` and `onnxscript`, or
    `litert-torch`."""

    def trusts(self, source: str | None) -> bool:
        return source in ((self.model,) if self.trust is True else self.trust or ())

    @model_validator(mode="after")
    def _has_one_kind_of_chain(self) -> Self:
        if self.targets and self.stages:
            raise ValueError('both "targets" and "stages" are given. Keep one of them')
        if not self.targets and not self.stages:
            raise ValueError("nothing to build. Add, for example, targets: [onnx-int8]")
        return self
