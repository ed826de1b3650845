"""Declares the route by which a model is calibrated in batches, as a GPU needs.

Its steps need different toolchains. Each hands the next a folder, in the place of the statistics.
"""

from dataclasses import replace

from gatecast_stages.stage import Lock, Stage

_HERE = __package__

DECLARATIONS = (Lock("cuda"),)


def batched_route(calibrate: Stage, cuda: bool) -> tuple[Stage, ...]:
    """The stages that replace `calibrate`. The last takes its options, and gives the statistics."""
    stages = [replace(calibrate, run=f"{_HERE}.exposing:run", via="expose")]
    if calibrate.takes == "litert":
        convert = f"{_HERE}.converting:run"
        stages.append(Stage("calibrate", "litert", None, "tensorflow", convert, via="convert"))
    toolchain = "cuda" if cuda else "runtimes"
    return (
        *stages,
        replace(calibrate, run=f"{_HERE}.batches:run", toolchain=toolchain, preload=()),
    )
