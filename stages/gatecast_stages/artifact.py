"""A model as it passes from stage to stage."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt

from gatecast_stages.frozen import Frozen

Dim = int | str
"""A fixed size, or the name of a free dimension."""
PROCESSOR = "processor"
"""The folder of an artifact that holds its tokenizer or feature extractor."""


class Encoding(Frozen):
    """How a tensor relates to the source model's: `transpose(source, axes) * scale + offset`.

    Samples and outputs are always handled in the source's terms. This is what lets a model with
    integer inputs, another layout or folded normalisation be fed and compared like any other.
    """

    axes: tuple[int, ...] | None = None
    scale: tuple[float, ...] = (1.0,)
    offset: tuple[float, ...] = (0.0,)
    channel_axis: int = -1
    """The axis, after transposing, along which `scale` and `offset` vary."""


class TensorSpec(Frozen):
    name: str
    dtype: str
    shape: tuple[Dim, ...]
    encoding: Encoding | None = None

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]"

    @property
    def is_one_integer(self) -> bool:
        return not self.dtype.startswith("float") and set(self.shape) <= {1}

    def axis_name(self, axis: int) -> str:
        """Names one free axis, where others have the same name and another size."""
        return f"{self.name}[{axis}]"

    def shape_at(self, dims: Mapping[str, int]) -> list[Dim]:
        """Gives the shape with these sizes of its free axes. One that has none keeps its name."""
        return [
            dim if isinstance(dim, int) else dims.get(self.axis_name(axis), dims.get(dim, dim))
            for axis, dim in enumerate(self.shape)
        ]


class Signature(Frozen):
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    @property
    def free_dims(self) -> tuple[str, ...]:
        names = (dim for spec in self.inputs for dim in spec.shape if isinstance(dim, str))
        return tuple(dict.fromkeys(names))

    def with_output_scales(self, scales: Sequence[tuple[float, float] | None]) -> Self:
        """Each is a step and a zero point. Raw integers around -128 would all look alike."""
        outputs = (
            spec.model_copy(update={"encoding": Encoding(scale=(1 / s[0],), offset=(s[1],))})
            if s and "int" in spec.dtype
            else spec
            for spec, s in zip(self.outputs, scales, strict=True)
        )
        return self.model_copy(update={"outputs": tuple(outputs)})


Fit = Literal["crop", "stretch", "letterbox"]
Anchor = Literal["centre", "top-left"]
_Pixel = Annotated[int, Field(ge=0, le=255)]


class ImageSteps(Frozen):
    """How a picture becomes a tensor: resize, crop or pad, `(pixel * scale - mean) / std`."""

    resize: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    """The side of a square, or [height, width], to fit the picture to. Default: the crop."""
    crop: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    """The side, or [height, width], that it is then cut or padded to. Default: the input's size."""
    fit: Fit | None = None
    """`crop` covers `resize` and `letterbox` stays inside it, both in proportion, and `stretch`
    fills it. Default: `crop` where that size is given as one number, and otherwise `stretch`."""
    fill: _Pixel | tuple[_Pixel, ...] = 0
    """The pixel value of the padding, from 0 to 255: one value, or one per channel."""
    anchor: Anchor = "centre"
    """Where the picture sits as it is cut or padded."""
    scale: PositiveFloat | None = None
    """What pixels are multiplied by. Default: 1/255 for a float input, 1 for an integer one."""
    mean: float | tuple[float, ...] = 0.0
    """Subtracted after scaling: one value, or one per channel."""
    std: PositiveFloat | tuple[PositiveFloat, ...] = 1.0
    """Divided by last: one value, or one per channel."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    """The resampling filter."""
    channels: Literal["rgb", "bgr"] = "rgb"
    """The order of the colour channels."""


class PictureProcessor(Frozen):
    """A library's own preparation of pictures."""

    name: str
    """Its class or function, as in `transformers.DetrImageProcessor`."""
    settings: dict[str, Any]
    """The keyword arguments that make it."""


class Traits(Frozen):
    """What a source says about itself, beyond its signature."""

    image: ImageSteps | None = None
    picture_processor: PictureProcessor | None = None
    """Set where it frames pictures as no steps can. `image` then has its scaling alone right."""
    classifier: bool | None = None
    """Whether the first output scores classes. None where the model does not say."""
    kinds: dict[str, str] = Field(default_factory=dict)
    """The kind of the outputs that may have these names. `gate.kinds` comes before it."""
    classes: tuple[str, ...] = ()
    """The names of the classes, by index. Commas separate a class's synonyms."""
    processor: Literal["text", "audio"] | None = None
    """The kind of data that the model's own tokenizer or feature extractor takes."""
    state: dict[str, str] = Field(default_factory=dict)
    """Each output that is fed back on the next call, with the input that takes it."""


class Port(Frozen):
    operation: str
    index: int


class Session(Frozen):
    """What a client of TensorFlow's C API has to name. It knows nothing of signatures."""

    tags: tuple[str, ...]
    signature: str
    inputs: dict[str, Port]
    outputs: dict[str, Port]


WeightsRole = Literal["layer", "table", "other"]


class Weights(Frozen):
    """All the weights of one stored type that the ops of one type use."""

    op: str
    dtype: str
    values: int
    role: WeightsRole = "layer"
    """A `table` is only looked up. An `other` is a large constant, such as a mask."""
    nested: bool = False
    """Whether the ops are in the body of a branch, a loop or a function."""


Ending = Literal["softmax", "sigmoid", "tanh", "relu", "dense", "pool", "normalisation", "other"]
"""The last op that gives an output its values. `dense` is a weighted layer with no activation."""


class Workload(Frozen):
    """How to measure a model whose one call is a whole task, such as generating a text.

    The signature is then that task's, and the runner may use any number of graphs for it.
    """

    takes: Literal["text", "audio"]
    """The data from which its format's `prepare` makes samples."""
    sizes: tuple[dict[str, int], ...]
    """Of the free dimensions, for timing."""
    samples: int
    """The default of `gate.samples`."""
    metric: str
    """What every gate scores, where the data allows it."""
    leeway: float = 1
    """How many times the usual budgets for outputs and for the metric it may lose."""
    conventions: dict[str, str] = Field(default_factory=dict)
    """A digest of each part that stands between a user and the signature, such as a tokenizer."""


class Description(Frozen):
    """What a format reads from a model without running it."""

    signature: Signature
    ops: dict[str, int] = Field(default_factory=dict)
    """How many ops there are of each of the format's own types."""
    kinds: dict[str, int] = Field(default_factory=dict)
    """The same, by the kinds that all formats share."""
    quantized: bool = False
    """Whether it has integer weights or computes in under 32 bits. Stored float16 is float."""
    weights: tuple[Weights, ...] | None = None
    """None where the format does not tell."""
    endings: tuple[Ending, ...] = ()
    """One for each output, where the format has a graph."""
    session: Session | None = None
    inner_ops: int = 0
    """How many more ops there are in the bodies of loops and branches."""
    stateful: bool = False
    """Whether a call starts from what the last one left, unless the caller resets the model."""
    refusals: dict[str, dict[str, int]] = Field(default_factory=dict)
    """For each kind of device or delegate, the ops that it would not take, by type."""
    settings: dict[str, str] = Field(default_factory=dict)
    """What the runtime must be given, in its own names, to run the model as it was measured."""
    workload: Workload | None = None


class Artifact(Description):
    """An immutable model file or folder in the store."""

    format: str
    path: Path
    digest: str
    size_bytes: int

    @property
    def identity(self) -> str:
        """What a store key takes from a model. It does not depend on where the store is."""
        return self.digest + self.signature.model_dump_json()
