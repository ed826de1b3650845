"""What a config says about its source model."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from gatecast_stages.frozen import Frozen
from gatecast_stages.options import Options

DType = Literal["float32", "float16", "float64", "int8", "uint8", "int16", "int32", "int64", "bool"]


class InputOverride(Frozen):
    """What the config says about one input."""

    shape: tuple[PositiveInt | str, ...] | None = None
    """One entry per axis: a size, or a name for a free dimension."""
    dtype: DType | None = None
    """The element type. Default: the model's own, or float32."""


class SourceKeys(Frozen):
    model: Annotated[str, Field(min_length=1)]
    """`timm:NAME`, `torchvision:NAME`, `hf:REPO`, `python:file.py:function`, or a model's path."""
    inputs: dict[str, InputOverride] = Field(default_factory=dict)
    """Shapes and types, where the model does not say."""
    outputs: tuple[str, ...] = ()
    """The outputs of a frozen graph, where they are not obvious."""
    signature: str | None = None
    """Which of a SavedModel's signatures to convert."""
    trust: bool = False
    """Let this model's file run code that it holds, such as a Keras Lambda layer."""


class LoadOptions(SourceKeys, Options):
    is_path: bool = False
    refresh: bool = False
