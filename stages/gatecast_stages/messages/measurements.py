"""What a measuring worker is told, and what it reports."""

from typing import Any

from pydantic import Field

from gatecast_stages.artifact import Signature
from gatecast_stages.frozen import Frozen

Scale = tuple[float, float]
"""The step and the zero point: a real number is `(integer - zero) * step`."""
Scales = dict[str, list[Scale | None]]
"""For "inputs" and for "outputs", in the signature's order. None where the file does not say."""


class RuntimeSettings(Frozen):
    threads: int = 1
    options: dict[str, Any] = Field(default_factory=dict)
    """The keys of `gate.runtime` that are given for this model's format, as JSON values."""
    signature: Signature | None = None
    """For a runner that cannot read the order of inputs and outputs from the model."""


class Place(Frozen):
    """Where a stage's output will be timed, so that a search can time its candidates there."""

    runner: str
    settings: RuntimeSettings


class Execution(Frozen):
    ops: dict[str, int] = Field(default_factory=dict)
    """The ops that run, by type."""
    delegate: str | None = None
    """The library of fast kernels that the runtime hands parts of the graph to."""
    partitions: int = 0
    outside: dict[str, int] = Field(default_factory=dict)
    """The ops that the delegate refused, by type."""
    islands: dict[str, int] = Field(default_factory=dict)
    """The ops that run in float between a dequantization and a quantization, by type."""
    unfused_pairs: int = 0
    """How often an activation is turned back into float and then quantized again."""


class Layer(Frozen):
    """One op as the runtime executes it, with its time in one inference."""

    name: str
    """The name in the model's `Graph`, wherever the runtime's own rewrites can be traced back."""
    type: str
    ms: float
    grouped: bool = False
    """Marks a depthwise or grouped convolution in a format that has no op type for it."""


class Loaded(Frozen):
    runtime: str
    seconds: float
    """Loading and the first call."""
    call_seconds: float
    place: str | None = None
    """Where it was timed, unless that is the machine that builds."""
    peak_bytes: int | None = None


class Pace(Frozen):
    """The medians of a model that generates."""

    first_token_ms: float
    tokens_per_second: float
    """After the first."""


class Generation(Frozen):
    prompt: str
    text: str


INPUT = "input"
"""The type of a `LayerError` that enters where one of the model's inputs is rounded."""


class LayerError(Frozen):
    """How far one layer's output is from the same tensor in the baseline."""

    name: str
    type: str
    sqnr_db: float
    lost_db: float
    """How much worse the output is than the layer's worst input: the layer's own share."""
