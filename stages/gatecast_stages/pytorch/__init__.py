"""PyTorch."""

from gatecast_stages.options import ExportOptions, PythonOptions
from gatecast_stages.pytorch.pt2e_options import Pt2eOptions
from gatecast_stages.stage import Format, Lock, Source, Stage

_HERE = __name__
_CHECKPOINTS = (".pt", ".pth", ".bin", ".ckpt", ".tar", ".safetensors", ".ts", ".torchscript")


def _export(to: str, via: str, function: str, *preload: str) -> Stage:
    return Stage(
        "export", "pytorch", to, "torch", f"{_HERE}.{function}", ExportOptions, via, preload
    )


def _source(name: str, *, suffixes: tuple[str, ...] = (), marker: str | None = None) -> Source:
    run, prefix = f"{_HERE}.sources.{name}:load", None if suffixes else f"{name}:"
    return Source(name, "pytorch", "torch", run, prefix, suffixes, marker)


DECLARATIONS = (
    Lock("torch"),
    Lock("processors"),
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
    _source("hf", marker="config.json"),
    _source("program", suffixes=(".pt2",)),
    _source("checkpoint", suffixes=_CHECKPOINTS),
    _export("onnx", "torchscript", "to_onnx:by_tracing", "onnx", "torch.onnx"),
    _export("onnx", "dynamo", "to_onnx:by_dynamo", "onnxscript", "torch.onnx"),
    _export("litert", "litert-torch", "to_litert:run"),
    Stage("python", "pytorch", "pytorch", "torch", f"{_HERE}.python_stage:run", PythonOptions),
    Stage("quantize", "litert", "litert", "torch", f"{_HERE}.pt2e:run", Pt2eOptions, "pt2e"),
)
