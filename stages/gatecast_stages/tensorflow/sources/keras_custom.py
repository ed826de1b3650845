"""Finds a Keras model's own layers and functions in the file that the config names."""

import inspect
import sys
from typing import Any

import tensorflow as tf

from gatecast_stages.user_code.loading import load_module

_KERAS = ("keras.", "tf_keras.")


def custom_objects(file: str, keras: Any) -> dict[str, Any]:
    """Runs the file, and gives what it defines or registers, by the names that a model uses."""
    if keras.__name__ != "keras":
        _answer_to_keras(keras)
    defined = {name: value for name, value in vars(load_module(file)).items() if _is_own(value)}
    return defined | dict(keras.utils.get_custom_objects())


def _is_own(value: object) -> bool:
    """Whether a model may name this. What the file imports from Keras stays subject to screening,
    and a library's function, such as one that deletes a file, stays out of a model's reach."""
    if inspect.isclass(value):
        return hasattr(value, "get_config") and not value.__module__.startswith(_KERAS)
    installed = ("<", f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")
    code = getattr(inspect.unwrap(value), "__code__", None) if callable(value) else None
    return code is not None and not code.co_filename.startswith(installed)


def _answer_to_keras(keras: Any) -> None:
    """Makes `keras` and `tf.keras` mean Keras 2 in this process, as when the file was written."""
    for name, module in list(sys.modules.items()):
        package, dot, rest = name.partition(".")
        if package == keras.__name__:
            sys.modules[f"keras{dot}{rest}"] = sys.modules[f"tensorflow.keras{dot}{rest}"] = module
    tf.keras = keras
