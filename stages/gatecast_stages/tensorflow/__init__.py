"""TensorFlow, and the converters that need it."""

from typing import Any

from gatecast_stages.options import OptimizeOptions, PythonOptions
from gatecast_stages.stage import Format, Lock, Source, Stage, Target, Usage
from gatecast_stages.tensorflow.options import ConvertOptions
from gatecast_stages.tensorflow.runtimes import RUNTIMES

_HERE = __name__
_NAME = "saved-model"
_USAGE = """\
model = tf.saved_model.load(path, tags={{ model.session.tags | list | py }})
call = model.signatures[{{ model.session.signature | py }}]
results = call(**{name: tf.constant(x) for name, x in inputs.items()})
outputs = [results[name].numpy() for name in names]"""
_KERAS = (".keras", ".h5", ".hdf5")
_PYTHON = "gatecast_stages.user_code.stage:run"


def _convert(takes: str, gives: str, via: str, module: str, toolchain: str = "tensorflow") -> Stage:
    run = f"{_HERE}.{module}:run"
    return Stage("convert", takes, gives, toolchain, run, ConvertOptions, via, tool=lambda _: via)


def _source(name: str, module: str, *keys: str, **more: Any) -> Source:
    run = f"{_HERE}.sources.{module}:load"
    return Source(name, _NAME, "tensorflow", run, keys=keys, gives_traits=False, **more)


DECLARATIONS = (
    Lock("tensorflow"),
    Lock("onnx-tf", pythons=("3.11",)),
    Format(
        name=_NAME,
        filename="saved_model",
        toolchain="tensorflow",
        describe=f"{_HERE}.saved_model:describe",
        runner=f"{_HERE}.runner:TensorFlowRunner",
        usage=Usage("tensorflow", "import tensorflow as tf", _USAGE),
    ),
    *RUNTIMES,
    _source(_NAME, "saved_model", "signature", marker="saved_model.pb", title="SavedModels"),
    _source("frozen-graph", "frozen_graph", "outputs", suffixes=(".pb",), title="frozen graphs"),
    _source("keras", "keras_file", "custom_objects", suffixes=_KERAS, title="Keras files"),
    _convert(_NAME, "onnx", "tf2onnx", "to_onnx"),
    _convert(_NAME, "litert", "tflite-converter", "to_litert"),
    _convert("litert", "onnx", "tf2onnx", "litert_to_onnx"),
    _convert("onnx", _NAME, "onnx-tf", "from_onnx.stage", toolchain="onnx-tf"),
    Stage("python", _NAME, _NAME, "tensorflow", _PYTHON, PythonOptions, changes_function=True),
    Stage("optimize", _NAME, _NAME, "tensorflow", f"{_HERE}.freezing:run", OptimizeOptions),
    Target(_NAME, "A float TensorFlow SavedModel.", _NAME, ("verify", "package"), ("package",)),
)
