"""Finds the installed plugins, and makes sure that what is imported is their code as it is now."""

import importlib
import os
import sys
import time
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.metadata import entry_points
from pathlib import Path

ENTRY_POINT_GROUP = "gatecast.plugins"
named_modules: list[str] = []
"""Stands in for the entry points in a worker, whose toolchain has no plugin installed."""


@cache
def plugin_modules() -> tuple[str, ...]:
    names = named_modules or sorted({e.module for e in entry_points(group=ENTRY_POINT_GROUP)})
    import_from_source(name.partition(".")[0] for name in names)
    return tuple(names)


@cache
def package_roots() -> dict[str, str]:
    """The folder that holds each top-level package which a worker has to see."""
    roots = {}
    for top in {name.partition(".")[0] for name in (__name__, *plugin_modules())}:
        module = importlib.import_module(top)
        location = Path(next(iter(getattr(module, "__path__", [module.__file__]))))
        roots[top] = str(location.parent)
    return roots


def import_from_source(packages: Iterable[str]) -> None:
    """Pass over these packages' bytecode. It goes by size and whole seconds, and misses edits."""
    _FINDER.packages.update(set(packages) - {__package__})
    if _FINDER.packages and _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def find_plugins_again() -> None:
    """Let a process that lives on see the plugins that were installed or edited since it looked."""
    importlib.invalidate_caches()
    plugin_modules.cache_clear()
    package_roots.cache_clear()
    since, _FINDER.checked = _FINDER.checked, time.time_ns()
    for package in {name.partition(".")[0] for name in plugin_modules()}:
        files = {
            name: file
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] == package
            and (file := getattr(module, "__file__", None) or "").endswith(".py")
        }
        if any(not os.path.exists(f) or os.stat(f).st_ctime_ns > since for f in files.values()):
            for name in files:  # All of them, since they hold each other's names.
                del sys.modules[name]


class _SourceOnly(SourceFileLoader):
    def path_stats(self, path: str) -> dict[str, int]:
        raise OSError  # The documented way to say that bytecode can be neither read nor written.


class _Finder:
    def __init__(self) -> None:
        self.packages: set[str] = set()
        self.checked = time.time_ns()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in self.packages:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _SourceOnly(name, spec.loader.path)
        return spec


_FINDER = _Finder()
