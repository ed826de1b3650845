"""Declares the keys that choose another version of TensorFlow, or its shared library."""

from pathlib import Path

from gatecast_stages.options.runtime import Runtime, Setup, Version

NO_WORK = ("Const", "NoOp", "Identity", "ReadVariableOp", "VarHandleOp", "_Arg", "_Retval")
"""The op types that these runtimes leave out of a profile."""

RUNTIMES = (
    Runtime(
        "tensorflow", ("saved-model",), Version, "SavedModels: the version of TensorFlow.",
        lambda setup, version: setup.installing("tensorflow", version),
    ),
    # TensorFlow's Python package cannot share a process with a second copy of the library.
    Runtime(
        "libtensorflow", ("saved-model",), Path,
        "SavedModels: the path of a TensorFlow shared library, which is called through the C API.",
        lambda *_: Setup(f"{__name__}.libtensorflow:LibTensorFlowRunner", "c-api", packages=()),
    ),
)  # fmt: skip
