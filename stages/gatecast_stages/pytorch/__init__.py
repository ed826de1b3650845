"""PyTorch."""

from gatecast_stages.options import ExportOptions, PythonOptions
from gatecast_stages.stage import Format, Lock, Source, Stage

_HERE = __name__


def _export(to: str, via: str, function: str, *preload: str) -> Stage:
    return Stage(
        "export", "pytorch", to, "torch", f"{_HERE}.{function}", ExportOptions, via, preload
    )


def _source(name: str, *preload: str) -> Source:
    return Source(
        name, "pytorch", "torch", f"{_HERE}.origins.{name}:load", f"{name}:", preload=preload
    )


DECLARATIONS = (
    Lock("torch"),
    Format(
        name="pytorch",
        filename="model.json",
        toolchain="torch",
        describe=f"{_HERE}.saved:describe",
        runner=f"{_HERE}.runner:TorchRunner",
    ),
    _source("timm"),
    _source("torchvision"),
    _source("python"),
    _export("onnx", "torchscript", "to_onnx:by_tracing", "onnx", "torch.onnx"),
    _export("onnx", "dynamo", "to_onnx:by_dynamo", "onnxscript", "torch.onnx"),
    _export("litert", "litert-torch", "to_litert:run"),
    Stage("python", "pytorch", "pytorch", "torch", f"{_HERE}.python_stage:run", PythonOptions),
)
