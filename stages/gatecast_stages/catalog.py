"""Finds every declaration: our own, and those of other packages."""

import pkgutil
from importlib import import_module
from typing import TypeVar

from gatecast_stages.errors import InputError
from gatecast_stages.options.runtime import Runtime
from gatecast_stages.plugins import plugin_modules
from gatecast_stages.stage import Format, Target

BUILT_IN = (
    "pytorch",
    "onnx.attention",
    "onnx",
    "litert",
    "tensorflow",
    "openvino",
    "genai",
    "adapting",
    "gpu_calibration",
    "packaging",
    "browser",
    "remote",
    "metrics.labelled",
)

T = TypeVar("T")
Named = TypeVar("Named", Format, Target, Runtime)

resolve = pkgutil.resolve_name
"""Imports `module:attribute`."""


def declared(kind: type[T]) -> tuple[T, ...]:
    """The items of one type in the `DECLARATIONS` of every built-in and plugin module."""
    own = (f"{__package__}.{name}" for name in BUILT_IN)
    modules = (import_module(name) for name in (*own, *plugin_modules()))
    return tuple(item for m in modules for item in m.DECLARATIONS if isinstance(item, kind))


def by_name(kind: type[Named]) -> dict[str, Named]:
    found: dict[str, Named] = {}
    for item in declared(kind):
        if found.setdefault(item.name, item) is not item:
            what = f'the {kind.__name__.lower()} "{item.name}"'
            raise InputError(f"{what} is declared twice. Remove the plugin that repeats it")
    return found


def format_named(name: str) -> Format:
    return by_name(Format)[name]
