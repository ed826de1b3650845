"""Declares the stages that are written once, for any format that has an `Editor`."""

from gatecast_stages.options import PythonOptions
from gatecast_stages.options.calibrate import CalibrateOptions
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.stage import Format, Stage


def graph_stages(format: Format, quantizer: str) -> tuple[Stage, ...]:
    name, toolchain = format.name, format.toolchain
    editor = (str(format.editor).partition(":")[0], format.runner.partition(":")[0])
    calibrate = "gatecast_stages.calibration.stage:run"
    quantize = "gatecast_stages.quantization.stage:run"
    python = "gatecast_stages.user_code.stage:run"
    return (
        Stage("calibrate", name, None, toolchain, calibrate, CalibrateOptions, preload=editor),
        Stage(
            "quantize", name, name, toolchain, quantize, QuantizeOptions,
            preload=(*editor, quantizer),
        ),
        Stage("python", name, name, toolchain, python, PythonOptions),
    )  # fmt: skip
