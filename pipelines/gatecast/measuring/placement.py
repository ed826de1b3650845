"""Turns `gate.runtime` into a toolchain and a runner for one format."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gatecast.config.runtime import Runtime
from gatecast.storage.code_keys import digest_code
from gatecast.system.hashing import digest_files, digest_of
from gatecast.workers.toolchains import Toolchain
from gatecast.workers.workspace import Workspace
from gatecast_stages.catalog import format_named
from gatecast_stages.errors import InputError
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.stage import Lock

BENCH = "gatecast_stages.measuring.session"
_RUNTIMES = "gatecast_stages.runtimes"
_PROVIDER_PACKAGES = {
    "CUDAExecutionProvider": "onnxruntime-gpu[cuda,cudnn]",
    "TensorrtExecutionProvider": "onnxruntime-gpu[cuda,cudnn]",
    "OpenVINOExecutionProvider": "onnxruntime-openvino",
}
_NUMPY_2_SINCE = {"onnxruntime": (1, 19), "ai-edge-litert": (1, 1)}
"""Older wheels were built against numpy 1, and do not all say so."""


class ChosenRuntime(Toolchain):
    """A worker's own few needs, and the runtime that the config asked for. It has no lock."""

    @cached_property
    def _lock(self) -> Lock:
        return Lock(self.name, ("3.11",), Path(__file__).parents[1] / "locks" / "worker.in")


@dataclass(frozen=True)
class Placement:
    """Where one model is measured."""

    toolchain: Toolchain
    runner: str
    preload: tuple[str, ...]
    settings: RuntimeSettings

    @property
    def modules(self) -> tuple[str, ...]:
        return (BENCH, self.runner, *self.preload)

    @property
    def on_device(self) -> bool:
        return bool(self.settings.android)

    @property
    def identity(self) -> str:
        android = self.settings.android
        files = [
            path for path in (self.settings.library, android and android.benchmark_model) if path
        ]
        return digest_of(
            self.toolchain.digest, digest_code(self.modules), files and digest_files(files)
        )


def place(workspace: Workspace, format: str, runtime: Runtime) -> Placement:
    declared = format_named(format)
    toolchain = workspace.toolchain(declared.toolchain)
    own = Placement(toolchain, declared.runner, declared.preload, RuntimeSettings())
    return _BY_FORMAT[format](own, runtime, workspace.folder) if format in _BY_FORMAT else own


def _onnx(own: Placement, runtime: Runtime, _: Path) -> Placement:
    own = replace(own, settings=RuntimeSettings(provider=runtime.provider))
    package = _PROVIDER_PACKAGES.get(runtime.provider or "")
    if not package and not runtime.onnxruntime:
        return own
    return _installing(own, package or "onnxruntime", runtime.onnxruntime, "onnx")


def _litert(own: Placement, runtime: Runtime, folder: Path) -> Placement:
    if android := runtime.android:
        binary = _file(folder, android.benchmark_model, "android.benchmark_model")
        android = android.model_copy(update={"benchmark_model": binary})
        own = replace(own, runner=f"{_RUNTIMES}.android:AndroidRunner")
    settings = RuntimeSettings(delegate=runtime.delegate, task=runtime.mediapipe, android=android)
    own = replace(own, settings=settings)
    if runtime.mediapipe:
        own = replace(own, runner=f"{_RUNTIMES}.mediapipe_tasks:MediaPipeRunner")
        return _installing(own, "mediapipe", "1.5", "ai-edge-litert~=2.3.0")
    return _installing(own, "ai-edge-litert", runtime.litert) if runtime.litert else own


def _saved_model(own: Placement, runtime: Runtime, folder: Path) -> Placement:
    if runtime.libtensorflow:
        # TensorFlow's Python package cannot share a process with a second copy of the library.
        library = _file(folder, Path(runtime.libtensorflow), "libtensorflow")
        runner = f"{_RUNTIMES}.libtensorflow:LibTensorFlowRunner"
        return Placement(ChosenRuntime("c-api"), runner, (), RuntimeSettings(library=library))
    return _installing(own, "tensorflow", runtime.tensorflow) if runtime.tensorflow else own


_BY_FORMAT: dict[str, Callable[[Placement, Runtime, Path], Placement]] = {
    "onnx": _onnx,
    "litert": _litert,
    "saved-model": _saved_model,
}


def _installing(own: Placement, package: str, version: str | None, *more: str) -> Placement:
    name = package.partition("[")[0]
    if not version:
        return replace(own, toolchain=ChosenRuntime(name, (package, *more)))
    numbers = tuple(int(part) for part in version.split(".")[:2] if part.isdigit())
    old = ("numpy<2",) if numbers < _NUMPY_2_SINCE.get(name.removesuffix("-gpu"), ()) else ()
    pin = f"{package}=={version}{'.*' if version.count('.') < 2 else ''}"
    return replace(own, toolchain=ChosenRuntime(f"{name}-{version}", (pin, *more, *old)))


def _file(folder: Path, written: Path, key: str) -> Path:
    if not (path := folder / written.expanduser()).is_file():
        raise InputError(f"gate.runtime.{key}: {path} is not a file")
    return path.absolute()
