"""A view of a model's ops and tensors that is the same for every format."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal, Self

from gatecast_stages.artifact import Description, Ending, Signature
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.runner import Array, Runner

Kind = Literal[
    "conv", "depthwise", "matmul", "reshape", "transpose", "pad", "relu", "sigmoid",
    "hard-swish", "add", "mul", "mean", "pool", "concat", "quantize", "dequantize", "other",
]  # fmt: skip

SIGMOID_RESPONDS_TO = (-6.5, 6.5)
"""Past this, a sigmoid rounds to 0 or to 1 in eight bits."""

WEIGHTED = ("conv", "depthwise", "matmul")
_PASSING = ("reshape", "transpose", "quantize", "dequantize")
_ENDINGS: dict[str, Ending] = {
    "softmax": "softmax", "sigmoid": "sigmoid", "hardsigmoid": "sigmoid", "tanh": "tanh",
    "relu": "relu", "conv": "dense", "matmul": "dense", "pool": "pool", "mean": "pool",
    "layernormalization": "normalisation", "skiplayernormalization": "normalisation",
    "lpnormalization": "normalisation", "l2normalization": "normalisation",
}  # fmt: skip
"""By an op's kind, or by its type in lower case and without underscores."""


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int | None, ...] | None
    constant: bool = False


@dataclass(frozen=True)
class Op:
    name: str
    type: str
    """The format's own word, such as `DEPTHWISE_CONV_2D`."""
    kind: Kind
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    non_negative: bool = False
    """Whether the outputs are known never to be below zero."""
    bounded: bool = False
    """Whether the outputs are clamped or squashed into a fixed interval."""
    responds_to: tuple[float, float] | None = None
    """For a gate: the inputs below which it gives 0, and above which it no longer grows."""
    folded: bool = False
    """Whether it is a layer that the runtime folds into the next, with no precision of its own."""

    @property
    def converts(self) -> bool:
        """Whether it quantizes or dequantizes."""
        return self.kind in ("quantize", "dequantize")

    @property
    def rearranges(self) -> bool:
        """Whether it only pads, reshapes or transposes its input."""
        return self.kind in ("pad", "reshape", "transpose")


@dataclass(frozen=True)
class Graph:
    ops: tuple[Op, ...]
    """In an order in which they can run."""
    tensors: Mapping[str, Tensor]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @cached_property
    def producers(self) -> dict[str, Op]:
        return {name: op for op in self.ops for name in op.outputs}

    @cached_property
    def consumers(self) -> dict[str, list[Op]]:
        found: dict[str, list[Op]] = {name: [] for name in self.tensors}
        for op in self.ops:
            for name in dict.fromkeys(op.inputs):
                found[name].append(op)
        return found

    @cached_property
    def activations(self) -> tuple[str, ...]:
        """The float tensors that are computed at run time, in order."""
        names = (*self.inputs, *self.producers)
        tensors = (self.tensors[name] for name in names)
        return tuple(t.name for t in tensors if t.dtype == "float32" and not t.constant)

    @cached_property
    def quantized(self) -> bool:
        """Whether a weight is an integer, or an op rounds. Widening a float16 weight is exact."""

        def rounds(op: Op) -> bool:
            halves = any(self.tensors[name].dtype == "float16" for name in op.inputs[:2])
            return op.kind in (*WEIGHTED, "quantize") if halves else op.converts

        weights = (t for t in self.tensors.values() if t.constant and len(t.shape or ()) > 1)
        integers = any(weight.dtype in ("int4", "int8", "uint8") for weight in weights)
        return integers or any(map(rounds, self.ops))

    @cached_property
    def varying(self) -> set[str]:
        """The inputs, and the tensors of any type that are computed from them."""
        found = set(self.inputs)
        for op in self.ops:
            found.update(op.outputs if found.intersection(op.inputs) else ())
        return found

    def touching(self, tensors: set[str]) -> set[str]:
        """Names the ops that read or give one of these tensors."""
        return {op.name for op in self.ops if not tensors.isdisjoint((*op.inputs, *op.outputs))}

    def joined(self, other: "Graph") -> "Graph":
        """This graph with another's ops after its own, for a search by name or type."""
        tensors = {**self.tensors, **other.tensors}
        return Graph((*self.ops, *other.ops), tensors, self.inputs, self.outputs)

    def describe(self, signature: Signature) -> Description:
        return Description(
            signature=signature,
            ops=Counter(op.type for op in self.ops),
            kinds=Counter(op.kind for op in self.ops),
            quantized=self.quantized,
            endings=tuple(map(self._ending, self.outputs)),
        )

    def _ending(self, tensor: str) -> Ending:
        while op := self.producers.get(tensor):
            word = op.type.lower().replace("_", "")
            computed = [name for name in op.inputs if not self.tensors[name].constant]
            if ending := next((e for sign, e in _ENDINGS.items() if sign in (op.kind, word)), None):
                return ending
            passes_on = op.kind in _PASSING or word.startswith(("resize", "upsample", "cast"))
            if not computed or not (passes_on or (op.kind in ("add", "mul") and not computed[1:])):
                break
            tensor = computed[0]
        return "other"


@dataclass(frozen=True)
class Probe:
    """A value to read out of a running graph. `values` is the whole tensor."""

    tensor: str
    reads: Literal["min", "max", "values", "mean"]
    per_channel: bool = False
    stride: int = 1
    """For `values`: only every so many of them are needed, in flattened order."""


@dataclass(frozen=True)
class Layer:
    """The parameters of a convolution or a dense layer."""

    weights: Array
    """By output channel, input channel and tap. A depthwise layer has one input channel."""
    bias: Array


@dataclass(frozen=True)
class Window:
    """How a convolution or a pool moves over a picture. Each pair is rows, then columns."""

    size: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    before: Sequence[int] | None
    """The padding ahead of the first pixel. None where it is the smaller half of what is needed."""


@dataclass(frozen=True)
class Rescale:
    """A new op that multiplies each channel of a tensor, for one of its readers only."""

    op: str
    tensor: str
    factors: Array

    @property
    def name(self) -> str:
        return f"{self.op}/rescaled/{self.tensor}"


@dataclass(frozen=True)
class Recipe:
    """A quantization with every decision made."""

    options: QuantizeOptions
    ranges: Mapping[str, tuple[float, float]]
    """The range of each activation. Empty unless the mode is static."""
    float_ops: frozenset[str]
    dynamic_ops: frozenset[str] = frozenset()
    """Those of `float_ops` that get int8 weights, and round their inputs at run time."""
    halved_ops: frozenset[str] = frozenset()
    """In a static model: those of these that compute in float store their weights in float16."""
    samples: Iterable[Sequence[Array]] = ()
    """Real inputs, for which int4 weights may be rounded. They can be read once."""
    progress: Callable[[int, int], None] = lambda *_: None


@dataclass(frozen=True)
class Quantized:
    """What a recipe came to."""

    float_ops: tuple[Op, ...] = ()
    """In a static model: the ops that compute in float, conversions apart."""
    interface: Mapping[str, tuple[float, int]] = field(default_factory=dict)
    """The scale and zero point of each input or output that is no longer float, by tensor."""
    dynamic_ops: tuple[Op, ...] = ()
    """Those of `float_ops` that round their inputs at run time, and multiply integers."""


class Editor(ABC):
    """A loaded model, with the few edits that each format has to supply.

    An edit gives a new model, and leaves the editor as it was.
    """

    graph: Graph
    applies_strides = False
    """Whether `instrument` honours a probe's stride. Otherwise the whole tensor comes out."""
    mixes_modes = False
    """Whether `quantize` honours a static recipe's `dynamic_ops`."""
    channel_axis: ClassVar[int]
    """In a tensor of rank 2 or 4."""

    @abstractmethod
    def __init__(self, path: Path) -> None: ...

    @property
    def inner(self) -> Graph:
        """The ops inside loops and branches that it quantizes. Only their extremes are probed."""
        return Graph((), {}, (), ())

    @abstractmethod
    def instrument(self, probes: Sequence[Probe], destination: Path) -> None:
        """Write a model with the same inputs, and one output for each probe."""

    def probed(self, probes: Sequence[Probe], runner: type[Runner], spare: Path) -> Runner:
        """The model that `instrument` would write, loaded. It may be kept in the file `spare`."""
        self.instrument(probes, spare)
        return runner(spare, RuntimeSettings())

    @abstractmethod
    def quantize(self, recipe: Recipe, destination: Path) -> Quantized: ...

    @abstractmethod
    def weight_levels(self, op: Op, options: QuantizeOptions) -> int:
        """The integer to which `quantize` maps the largest weight of each of the op's channels."""

    @abstractmethod
    def layer(self, op: Op) -> Layer | None:
        """None unless the op is a plain dense or depthwise one with constant parameters."""

    @abstractmethod
    def window(self, op: Op) -> Window | None:
        """None unless the op is a convolution or a pool over two axes."""

    @abstractmethod
    def edited(self, layers: Mapping[str, Layer], rescales: Sequence[Rescale]) -> Self:
        """An editor of the model with these ops' parameters replaced, and these ops added."""

    @abstractmethod
    def write(self, destination: Path) -> None: ...
