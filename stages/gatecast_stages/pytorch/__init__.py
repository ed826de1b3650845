"""PyTorch."""

from dataclasses import replace
from typing import Any

from gatecast_stages.options import ExportOptions, PythonOptions
from gatecast_stages.pytorch.pt2e_options import Pt2eOptions
from gatecast_stages.stage import Format, Lock, Source, Stage

_HERE = __name__
_CHECKPOINTS = (".pt", ".pth", ".bin", ".ckpt", ".tar", ".safetensors", ".ts", ".torchscript")
_HF_KEYS = ("head", "part", "pooling")


def _export(to: str, via: str, function: str, *preload: str) -> Stage:
    return Stage(
        "export", "pytorch", to, "torch", f"{_HERE}.{function}", ExportOptions, via, preload
    )


def _source(name: str, *keys: str, title: str = "PyTorch models", **more: Any) -> Source:
    run, prefix = f"{_HERE}.sources.{name}:load", None if "suffixes" in more else f"{name}:"
    more |= {"keys": ("outputs", *keys), "title": title}
    return Source(name, "pytorch", "torch", run, prefix, **more)


DECLARATIONS = (
    Lock("torch"),
    Lock("processors"),
    Format(
        name="pytorch",
        filename="model.json",
        toolchain="torch",
        describe=f"{_HERE}.saved:describe",
        runner=f"{_HERE}.runner:TorchRunner",
        title="PyTorch",
        from_code=True,
    ),
    _source("timm"),
    _source("torchvision"),
    _source("python", argument="file.py:function", names_code=True, gives_traits=False),
    _source("hf", *_HF_KEYS, title="Hugging Face models", marker="config.json", argument="REPO"),
    _source("program", suffixes=(".pt2",)),
    _source("checkpoint", "architecture", title="files of weights", suffixes=_CHECKPOINTS),
    _export("onnx", "torchscript", "to_onnx:by_tracing", "onnx", "torch.onnx"),
    _export("onnx", "dynamo", "to_onnx:by_dynamo", "onnxscript", "torch.onnx"),
    replace(_export("litert", "litert-torch", "to_litert:run"), requires="litert-torch"),
    Stage(
        "python", "pytorch", "pytorch", "torch", f"{_HERE}.python_stage:run", PythonOptions,
        changes_function=True,
    ),
    Stage(
        "quantize", "litert", "litert", "torch", f"{_HERE}.pt2e:run", Pt2eOptions, "pt2e",
        needs_float=True, calibrates_itself=True, from_source="pytorch", requires="litert-torch",
    ),
)  # fmt: skip
