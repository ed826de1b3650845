"""The options of `quantize`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gatecast_stages.calibration.options import RangeMethod
from gatecast_stages.options import Options


class QuantizeOptions(Options):
    """Store weights, and perhaps activations, in fewer bits."""

    mode: Literal["static", "dynamic"] = "static"
    """`static` fixes the activations' ranges from calibration. `dynamic` finds them at run time."""
    ranges: RangeMethod = "mean"
    """How an activation's range is chosen. `mean` averages each sample's extremes."""
    percentile: Annotated[float, Field(gt=50, le=100)] = 99.99
    """The share of values, in per cent, that `ranges: percentile` keeps at each end."""
    exclude: tuple[str, ...] = ()
    """Op types, or patterns of op names, to leave in float. Each must match something."""
    keep_float: tuple[Literal["conv", "depthwise", "matmul"], ...] = ()
    """Kinds of op to leave in float, where the model has any."""
    hardware: Literal["portable", "host"] = "portable"
    """`portable` keeps the model right on x86 without VNNI. Default: the config's `hardware`."""

    @property
    def needs_histograms(self) -> bool:
        return self.mode == "static" and self.ranges in ("percentile", "entropy", "mse")

    @model_validator(mode="after")
    def _fit_the_mode(self) -> Self:
        if self.mode != "static" and self.ranges != "mean":
            raise ValueError('"ranges" applies to mode: static only. Remove it, or change the mode')
        return self
