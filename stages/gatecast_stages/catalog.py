"""Every format, source and stage: our own, and those of other packages."""

from importlib import import_module
from typing import Any, TypeVar

from gatecast_stages.plugins import plugin_modules
from gatecast_stages.stage import Format

BUILT_IN = (
    "pytorch",
    "onnx.attention",
    "onnx",
    "litert",
    "tensorflow",
    "adapting",
    "gpu_calibration",
    "packaging",
)

T = TypeVar("T")


def resolve(name: str) -> Any:
    """Import `module:attribute`."""
    module, _, attribute = name.partition(":")
    return getattr(import_module(module), attribute)


def declared(kind: type[T]) -> tuple[T, ...]:
    """The items of one type in the `DECLARATIONS` of every built-in and plugin module."""
    own = (f"{__package__}.{name}" for name in BUILT_IN)
    modules = (import_module(name) for name in (*own, *plugin_modules()))
    return tuple(item for m in modules for item in m.DECLARATIONS if isinstance(item, kind))


def format_named(name: str) -> Format:
    return next(item for item in declared(Format) if item.name == name)
