"""TensorFlow, and the converters that need it."""

from gatecast_stages.options import OptimizeOptions, PythonOptions
from gatecast_stages.stage import Format, Lock, Source, Stage
from gatecast_stages.tensorflow.options import ConvertOptions

_HERE = __name__
_NAME = "saved-model"


def _convert(takes: str, gives: str, via: str, module: str, toolchain: str = "tensorflow") -> Stage:
    return Stage("convert", takes, gives, toolchain, f"{_HERE}.{module}:run", ConvertOptions, via)


def _source(name: str, module: str, *suffixes: str, marker: str | None = None) -> Source:
    run = f"{_HERE}.sources.{module}:load"
    return Source(name, _NAME, "tensorflow", run, suffixes=suffixes, marker=marker)


DECLARATIONS = (
    Lock("tensorflow"),
    Lock("onnx-tf", pythons=("3.11",)),
    Format(
        name=_NAME,
        filename="saved_model",
        toolchain="tensorflow",
        describe=f"{_HERE}.saved_model:describe",
        runner=f"{_HERE}.runner:TensorFlowRunner",
    ),
    _source("saved-model", "saved_model", marker="saved_model.pb"),
    _source("frozen-graph", "frozen_graph", ".pb"),
    _source("keras", "keras_file", ".keras", ".h5", ".hdf5"),
    _convert(_NAME, "onnx", "tf2onnx", "to_onnx"),
    _convert(_NAME, "litert", "tflite-converter", "to_litert"),
    _convert("litert", "onnx", "tf2onnx", "litert_to_onnx"),
    _convert("onnx", _NAME, "onnx-tf", "from_onnx.stage", toolchain="onnx-tf"),
    Stage(
        "python", _NAME, _NAME, "tensorflow", "gatecast_stages.user_code.stage:run", PythonOptions
    ),
    Stage("optimize", _NAME, _NAME, "tensorflow", f"{_HERE}.freezing:run", OptimizeOptions),
)
