"""The options of `calibrate`."""

from typing import Annotated, Literal

from pydantic import Field

from gatecast_stages.options import Options

RangeMethod = Literal["mean", "minmax", "percentile", "entropy", "mse"]


class CalibrateOptions(Options):
    """Gather the statistics from which `quantize` takes its ranges."""

    histograms: bool = False
    """Also count values. The planner turns this on when a later range method needs it."""
    device: Literal["cpu", "cuda", "auto"] = "cpu"
    """Where the samples run. `auto` is `cuda` on a machine with an NVIDIA GPU."""
    batch: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Samples per run. Default: 32 on a GPU. On the CPU, giving it takes the GPU's route."""

    @property
    def reads_data(self) -> bool:
        return True
