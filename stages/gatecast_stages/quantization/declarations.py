"""Declares the stages and targets that are written once, for any format that has an `Editor`."""

from collections.abc import Callable, Iterator

from gatecast_stages.options import PythonOptions
from gatecast_stages.options.calibrate import CalibrateOptions
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.stage import Format, Stage, Target

_QUANTIZED = {
    "int8": "int8 weights and activations, whose ranges come from calibration",
    "dynamic": "int8 weights. Activations are quantized at run time, so no data is needed",
    "weight-only": "int8 or int4 weights and float activations: a quarter of the size, or less",
    "float16": "float16 weights: half the size",
}


def graph_stages(
    format: Format, quantizer: str, tool: Callable[[QuantizeOptions], str | None] = lambda _: None
) -> tuple[Stage, ...]:
    """Gives `calibrate`, `quantize` and `python`. `quantizer` is the module that `Editor` calls."""
    name, toolchain = format.name, format.toolchain
    editor = (str(format.editor).partition(":")[0], format.runner.partition(":")[0])
    calibrate = "gatecast_stages.calibration.stage:run"
    quantize = "gatecast_stages.quantization.stage:run"
    python = "gatecast_stages.user_code.stage:run"
    return (
        Stage(
            "calibrate", name, None, toolchain, calibrate, CalibrateOptions,
            preload=editor, needs_float=True,
        ),
        Stage(
            "quantize", name, name, toolchain, quantize, QuantizeOptions,
            preload=(*editor, quantizer), needs_float=True, tool=tool,
        ),
        Stage("python", name, name, toolchain, python, PythonOptions, changes_function=True),
    )  # fmt: skip


def graph_targets(format: Format) -> Iterator[Target]:
    """Gives the float target, and one for each mode of quantization."""
    first, last, optional = ("optimize", "adapt"), ("verify", "package"), ("adapt", "package")
    name = format.name
    yield Target(name, f"A float {format} model.", name, (*first, *last), optional)
    for suffix, result in _QUANTIZED.items():
        mode, before = ("static", (*first, "calibrate")) if suffix == "int8" else (suffix, first)
        stages = (*before, {"quantize": {"mode": mode}}, *last)
        yield Target(f"{name}-{suffix}", f"{format} with {result}.", name, stages, optional)
