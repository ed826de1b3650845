"""The options of `calibrate`."""

from typing import Literal

from gatecast_stages.options import Options

RangeMethod = Literal["mean", "minmax", "percentile", "entropy", "mse"]


class CalibrateOptions(Options):
    """Gather the statistics from which `quantize` takes its ranges."""

    histograms: bool = False
    """Also count values. The planner turns this on when a later range method needs it."""

    @property
    def reads_data(self) -> bool:
        return True
