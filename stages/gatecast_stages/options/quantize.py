"""The options of `quantize`."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from gatecast_stages.frozen import Frozen
from gatecast_stages.options import Options
from gatecast_stages.options.calibrate import RangeMethod
from gatecast_stages.options.outputs import OutputBudgets

Runs = tuple[tuple[PositiveInt, PositiveInt], ...]


class Remedies(Frozen):
    """What a search chose."""

    fitted: bool = True
    """Whether channels are equalised and ranges fitted. Without, they are as calibrated."""
    gates: NonNegativeInt = 0
    """How many of the equalisations that cost an op are made, the best value first."""
    clipping: PositiveFloat = 1
    """What an error from clipping counts for beside one from rounding, as ranges are fitted."""
    float_ops: Runs = ()
    """The first and last op of each run that stays float, counted from 1 in the stage's input."""
    float16: bool = False
    """Whether the layers that compute in float store their weights in float16."""
    dynamic_ops: Runs = ()
    """The runs whose layers get int8 weights, and find their ranges at run time."""
    dynamic: bool = False
    """Whether the layers in `float_ops` do so too."""


class Recovery(OutputBudgets):
    """The budgets that a search works to."""

    max_ratio: PositiveFloat | None = None
    """The latency, against float, past which a candidate is a last resort."""
    aim: PositiveFloat | None = None
    """The same, for a candidate that is no smaller than `baseline_bytes`."""
    baseline_bytes: PositiveInt | None = None
    """The size of the float model that the gate compares with."""
    speed_alone: bool = False
    """Keep the calibrated ranges, and only look for the layers that are quicker in float."""
    instead: Remedies | None = None
    """Another of the search's candidates, to be made where the gate has refused its choice."""


class QuantizeOptions(Options):
    """Store weights, and perhaps activations, in fewer bits."""

    mode: Literal["static", "dynamic", "weight-only", "float16"] = "static"
    """`static` fixes the activations' ranges from calibration. `dynamic` finds them at run time."""
    weights: Literal["int8", "int4"] = "int8"
    """`int4` is for `weight-only`. ONNX has a scale for each block of weights, and LiteRT one for
    each channel. Weights that do not divide into blocks of 32, such as a stem's, stay int8."""
    float_arithmetic: bool = False
    """For `weight-only` on ONNX: use standard ops, which restore the weights to float at load."""
    activations: Literal["int8", "int16", "float16"] | None = None
    """For `static`: `int8`, the default, or `int16`. For `float16` on ONNX: compute in it too."""
    io: Literal["float", "int8", "uint8"] = "float"
    """The type that float inputs and outputs get. Their scales are in the manifest, and a LiteRT
    file holds them too."""
    integer_only: bool = False
    """Fail, with a list, if any op would compute in float."""
    ranges: RangeMethod = "mean"
    """How an activation's range is chosen. `mean` averages each sample's extremes, and keeps all
    values where there are under 8 samples. Outputs always keep their whole range."""
    percentile: Annotated[float, Field(gt=50, le=100)] = 99.99
    """The share of values, in per cent, that `ranges: percentile` keeps at each end."""
    exclude: tuple[str, ...] = ()
    """Op types, or patterns of op names, to leave in float. Each must match something.
    `between:Erf+Pow` means the ops of those types, and all that they cut off from every layer."""
    keep_float: tuple[Literal["conv", "depthwise", "matmul", "silu"], ...] = ()
    """Kinds of op to leave in float, where the model has any. `silu` is for ONNX."""
    find_failing_ops: bool = False
    """Leave in float the ops that keep the model from loading or running. A repair sets this."""
    hardware: Literal["portable", "host"] = "portable"
    """`portable` keeps the model right on x86 without VNNI. Default: the config's `hardware`."""
    goal: Literal["latency", "size", "accuracy"] = "latency"
    """What a search prefers, within the budgets. Default: the config's `goal`."""
    recover: Recovery | None = None
    """Search for each layer's precision. A repair sets this from the gate's budgets."""
    remedies: Remedies | None = None
    """Apply these, and do not search. A run that searched prints them."""
    search_seconds: PositiveFloat = 90
    """After this long, a search starts nothing new, and settles on what it has found."""

    @property
    def reads_data(self) -> bool:
        return self.mode == "static" or self.weights == "int4" or self.find_failing_ops

    @property
    def needs_samples(self) -> bool:
        """Whether its harm depends on the data. Weights in 8 or 16 bits are safe on any."""
        return self.mode == "static" or self.weights == "int4" or self.activations == "float16"

    @property
    def recovers(self) -> bool:
        return self.recover is not None or self.remedies is not None

    @property
    def needs_histograms(self) -> bool:
        return self.mode == "static" and self.ranges in ("percentile", "entropy", "mse")

    @property
    def guards_saturation(self) -> bool:
        """Without VNNI, x86 adds two uint8 by int8 products in 16 bits. 7-bit weights fit."""
        return self.hardware == "portable" and self.activations != "int16"

    @model_validator(mode="after")
    def _fit_the_mode(self) -> Self:
        static_only = {
            "ranges": self.ranges != "mean",
            "recover": self.recover is not None,
            "remedies": self.remedies is not None,
            "io": self.io != "float",
            "integer_only": self.integer_only,
            "activations": self.activations in ("int8", "int16"),
        }
        for key, given, mode in (
            *((key, given, "static") for key, given in static_only.items()),
            ("weights", self.weights == "int4", "weight-only"),
            ("float_arithmetic", self.float_arithmetic, "weight-only"),
            ("activations", self.activations == "float16", "float16"),
        ):
            if given and self.mode != mode:
                value = str(getattr(self, key)).lower()
                raise ValueError(
                    f'"{key}: {value}" needs mode: {mode}. Remove it, or set that mode'
                )
        if self.io != "float" and self.activations == "int16":
            raise ValueError("8-bit inputs and outputs would undo 16-bit activations. Remove one")
        return self
