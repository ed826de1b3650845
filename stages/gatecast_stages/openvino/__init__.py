"""OpenVINO, on the CPU."""

from dataclasses import replace

from gatecast_stages.openvino.options import OpenVinoQuantizeOptions
from gatecast_stages.options.precision import PrecisionOptions
from gatecast_stages.quantization.declarations import graph_stages
from gatecast_stages.stage import Format, Lock, Source, Stage, Target, Usage

_HERE = __name__
_NAME = "openvino"
_USAGE = """\
compiled = openvino.Core().compile_model(path, "CPU", {{ model.settings | py }})
outputs = list(compiled(list(inputs.values())).values())"""

FORMAT = Format(
    name=_NAME,
    filename="model.xml",
    toolchain=_NAME,
    describe=f"{_HERE}.graph:describe",
    runner=f"{_HERE}.runner:OpenVinoRunner",
    editor=f"{_HERE}.editor:OpenVinoEditor",
    title="OpenVINO",
    competes=True,
    usage=Usage("openvino", "import openvino", _USAGE),
)
_CALIBRATE, _QUANTIZE, _PYTHON = graph_stages(FORMAT, quantizer=f"{_HERE}.static")

DECLARATIONS = (
    Lock(_NAME),
    FORMAT,
    Source(
        _NAME, _NAME, _NAME, f"{_HERE}.convert:load",
        suffixes=(".xml",), keys=(), title="OpenVINO files", gives_traits=False,
    ),
    *(
        Stage("convert", takes, _NAME, _NAME, f"{_HERE}.convert:run", via=_NAME)
        for takes in ("onnx", "litert")
    ),
    Stage("precision", _NAME, _NAME, _NAME, f"{_HERE}.precision:run", PrecisionOptions, lossy=True),
    _CALIBRATE,
    replace(_QUANTIZE, run=f"{_HERE}.precision:quantize", options=OpenVinoQuantizeOptions),
    _PYTHON,
    Target(
        _NAME, "A float OpenVINO model, which computes in bfloat16 where that is right and faster.",
        _NAME, ("precision", "verify", "package"), ("package",),
    ),
    Target(
        f"{_NAME}-int8",
        "OpenVINO with int8 weights and activations, whose ranges come from calibration.",
        _NAME, ("calibrate", {"quantize": {"mode": "static"}}, "verify", "package"), ("package",),
    ),
)  # fmt: skip
