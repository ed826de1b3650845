"""Declares the route by which a model is calibrated in batches, as a GPU needs.

Its steps need different toolchains. Each hands the next a folder, in the place of the statistics.
"""

from gatecast_stages.calibration.options import CalibrateOptions
from gatecast_stages.stage import Lock, Stage

_HERE = __package__

DECLARATIONS = (Lock("cuda"),)


def batched_route(calibrate: Stage, cuda: bool) -> tuple[Stage, ...]:
    """The stages that replace `calibrate`. The last takes its options, and gives the statistics."""

    def preparing(via: str, toolchain: str, module: str) -> Stage:
        return Stage(
            "calibrate", calibrate.takes, None, toolchain, f"{_HERE}.{module}:run", via=via
        )

    stages = [preparing("expose", calibrate.toolchain, "exposing")]
    if calibrate.takes == "litert":
        stages.append(preparing("convert", "tensorflow", "converting"))
    toolchain, run = "cuda" if cuda else "runtimes", f"{_HERE}.batches:run"
    return (*stages, Stage("calibrate", calibrate.takes, None, toolchain, run, CalibrateOptions))
