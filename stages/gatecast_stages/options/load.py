"""What a config says about its source model."""

import re
from typing import Annotated, Literal

from pydantic import Field, JsonValue, PositiveInt, field_validator

from gatecast_stages.frozen import Frozen
from gatecast_stages.options import Options

DType = Literal["float32", "float16", "float64", "int8", "uint8", "int16", "int32", "int64", "bool"]


class InputOverride(Frozen):
    """What the config says about one input."""

    shape: tuple[PositiveInt | str, ...] | None = None
    """One entry per axis: a size, or a name for a free dimension."""
    dtype: DType | None = None
    """The element type. Default: the model's own, or float32."""
    value: float | int | bool | list[JsonValue] | None = None
    """For an ONNX or LiteRT file: a number or a list that takes the input's place for good. One
    number fills a tensor of known size."""

    @field_validator("shape", mode="before")
    @classmethod
    def _has_sizes_and_names(cls, shape: object) -> object:
        for dim in shape if isinstance(shape, list) else ():
            if dim is None or dim == -1:
                raise ValueError("give a free dimension a name, as in shape: [batch, 3, 224, 224]")
            if isinstance(dim, str) and re.fullmatch(r"\s*(-?\d[\d\sx;,.]*)?", dim):
                raise ValueError(
                    f'"{dim}" is neither a size nor a name. Write shape: [1, 3, 224, 224]'
                )
        return shape


class SourceKeys(Frozen):
    model: Annotated[str, Field(min_length=1)]
    """`timm:NAME`, `torchvision:NAME`, `hf:REPO`, `python:file.py:function`, or a model's path."""
    inputs: dict[str, InputOverride] = Field(default_factory=dict)
    """Shapes and types, where the model does not say. An inner tensor's name cuts a graph there."""
    outputs: tuple[str, ...] = ()
    """Which outputs to keep. For an ONNX, LiteRT or frozen graph, they may be inner tensors."""
    architecture: str | None = None
    """For a file of weights: the model that they belong to, written as `model` is. The weights may
    lie under `state_dict`, `model_state_dict`, `model`, `module`, `net` or `weights`. torchvision's
    auxiliary heads are left out."""
    head: str | None = None
    """For `hf:`, the task, as in `sequence-classification`, or `none`. Default: the model's own."""
    part: str | None = None
    """For `hf:`, one part of the model, such as `encoder`. `decoder` takes `input_ids`,
    `encoder_hidden_states` and, after a text encoder, `encoder_attention_mask`. It gives `logits`
    and keeps no cache, and its samples are an `.npz` file or a generator."""
    pooling: Literal["mean", "cls", "max", "last", "none"] | None = None
    """For `hf:`, how tokens become one embedding. Default: what sentence-transformers would do."""
    signature: str | None = None
    """Which signature of a SavedModel or a LiteRT file to convert. Default: `serving_default`, or
    the only one."""
    custom_objects: str | None = None
    """For a Keras file: the Python file that defines its own layers and functions. It is run. For a
    model that Keras 2 saved, `keras` and `tf.keras` mean Keras 2 in it."""


class LoadOptions(SourceKeys, Options):
    trust: bool = False
    trust_architecture: bool = False
    is_path: bool = False
    refresh: bool = False
    sizes: dict[str, tuple[int, ...]] = Field(default_factory=dict)
    """Sizes that the free dimensions are known to take."""
    repeatable: bool = True
    """Whether the same input must give the same output."""

    @property
    def free_inputs(self) -> dict[str, InputOverride]:
        """The entries of `inputs` that fix no value."""
        return {name: given for name, given in self.inputs.items() if given.value is None}
