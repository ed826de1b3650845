"""Declares the keys that choose another version of ONNX Runtime, or another provider."""

from gatecast_stages.options.runtime import Runtime, Setup, Version

_PROVIDER_PACKAGES = {
    "CUDAExecutionProvider": "onnxruntime-gpu[cuda,cudnn]",
    "TensorrtExecutionProvider": "onnxruntime-gpu[cuda,cudnn]",
    "OpenVINOExecutionProvider": "onnxruntime-openvino",
}


def _with_provider(setup: Setup, provider: str) -> Setup:
    package = _PROVIDER_PACKAGES.get(provider)
    return setup.installing(package, None, "onnx") if package else setup


def _at_version(setup: Setup, version: str) -> Setup:
    package = setup.packages[0] if setup.packages else "onnxruntime"
    return setup.installing(package, version, "onnx", numpy_2_since=(1, 19))


RUNTIMES = (
    Runtime(
        "provider", ("onnx",), str,
        "ONNX models: the execution provider, such as CUDAExecutionProvider.",
        _with_provider, beside=("onnxruntime",), public=True,
    ),
    Runtime(
        "onnxruntime", ("onnx",), Version, "ONNX models: the version of ONNX Runtime.", _at_version
    ),
)  # fmt: skip
