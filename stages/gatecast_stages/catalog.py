"""Every format, source and stage: our own, and those of other packages."""

from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar

from gatecast_stages.stage import Format

ENTRY_POINT_GROUP = "gatecast.plugins"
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


@cache
def plugin_modules() -> tuple[str, ...]:
    return tuple(sorted({entry.module for entry in entry_points(group=ENTRY_POINT_GROUP)}))


def declared(kind: type[T]) -> tuple[T, ...]:
    """The items of one type in the `DECLARATIONS` of every built-in and plugin module."""
    return tuple(item for item in _declarations() if isinstance(item, kind))


@cache
def _declarations() -> tuple[object, ...]:
    own = (f"{__package__}.{name}" for name in BUILT_IN)
    modules = (import_module(name) for name in (*own, *plugin_modules()))
    return tuple(item for module in modules for item in module.DECLARATIONS)


def format_named(name: str) -> Format:
    return next(item for item in declared(Format) if item.name == name)


@cache
def package_roots() -> dict[str, str]:
    """The folder that holds each top-level package which a worker has to see."""
    roots = {}
    for top in {name.partition(".")[0] for name in (__name__, *plugin_modules())}:
        module = import_module(top)
        location = Path(next(iter(getattr(module, "__path__", [module.__file__]))))
        roots[top] = str(location.parent)
    return roots
