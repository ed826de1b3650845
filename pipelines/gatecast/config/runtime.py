"""The keys under `gate.runtime`. Each concerns one format, and leaves the others as they are."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from gatecast_stages.frozen import Frozen
from gatecast_stages.messages.measurements import Android


def _version(value: object) -> object:
    # YAML reads 1.20 as the number 1.2, which is another version.
    if not isinstance(value, str) or not all(part.isalnum() for part in value.split(".")):
        raise ValueError('write a version in quotes, such as "1.20.1"')
    return value


Version = Annotated[str, BeforeValidator(_version)]

_EXCLUSIVE = (("tensorflow", "libtensorflow"), ("litert", "mediapipe", "android"))


class Runtime(Frozen):
    """Where models are measured, if not on the runtimes that gatecast brings."""

    onnxruntime: Version | None = None
    """ONNX models: the version of ONNX Runtime."""
    provider: str | None = None
    """ONNX models: the execution provider, such as CUDAExecutionProvider."""
    litert: Version | None = None
    """LiteRT models: the version of ai-edge-litert."""
    delegate: bool = True
    """LiteRT models: false turns XNNPACK off."""
    mediapipe: Literal["image-classifier", "image-embedder"] | None = None
    """LiteRT models: the MediaPipe task to time. MediaPipe sends usage metrics to Google."""
    android: Android | None = None
    """LiteRT models: the device to time them on."""
    tensorflow: Version | None = None
    """SavedModels: the version of TensorFlow."""
    libtensorflow: str | None = None
    """SavedModels: the path of a TensorFlow shared library, which is called through the C API."""

    @model_validator(mode="after")
    def _names_one_runtime_for_each_format(self) -> Self:
        for keys in _EXCLUSIVE:
            if (given := [key for key in keys if getattr(self, key)])[1:]:
                raise ValueError(f"{' and '.join(given)} run the same models. Keep one of them")
        if self.mediapipe and not self.delegate:
            raise ValueError("MediaPipe chooses its own delegate. Remove `delegate`")
        return self
