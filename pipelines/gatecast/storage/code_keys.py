"""Hashes the code that a stage runs, so that a change to it reruns the stage."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from gatecast.system.hashing import digest_of
from gatecast_stages.catalog import declared, format_named
from gatecast_stages.plugins import package_roots
from gatecast_stages.stage import Source

_OWN_ROOT = str(Path(__file__).parents[2])
_IMPORT = re.compile(
    r"(?:from *(\.*)([\w.]*) *)?import\b"
    r"(?=( *\((?:[^)#]|#.*)*+\)|[^;#\n]*))"  # A list in brackets, or the rest of the statement.
)
_files_read: set[str] = set()


def digest_code(names: Iterable[str]) -> str:
    """Hash these modules and all that they import from gatecast or a plugin."""
    found: dict[str, str] = {}
    pending = [name.partition(":")[0] for name in names]
    while pending:
        if (name := pending.pop()) not in found and (module := _read_module(name)):
            found[name], imports = module
            pending += imports
    return digest_of(found)


def builders_of(format: str) -> list[str]:
    """Names the sources' code that builds a stored model of this format again for each reader."""
    sources = (source for source in declared(Source) if source.format == format)
    return [source.run for source in sources if format_named(format).from_code]


def read_code_again() -> None:
    """Forget the digests. Each run's workers import the code as it is when that run begins."""
    _read_module.cache_clear()


def code_edited_since(time_ns: int) -> bool:
    """Whether a module that was hashed has been saved since. A worker may run either version."""
    for file in tuple(_files_read):
        with suppress(FileNotFoundError):
            if os.stat(file).st_ctime_ns > time_ns:
                return True
    return False


@cache
def _read_module(name: str) -> tuple[str, list[str]] | None:
    """A module's digest and its imports, or None if it is neither gatecast's nor a plugin's."""
    if not (root := {**package_roots(), "gatecast": _OWN_ROOT}.get(name.partition(".")[0])):
        return None
    stem = os.path.join(root, *name.split("."))
    for file, package in (
        (f"{stem}.py", name.split(".")[:-1]),
        (f"{stem}/__init__.py", name.split(".")),
    ):
        if os.path.isfile(file):
            _files_read.add(file)
            source = Path(file).read_text("utf-8", errors="surrogateescape")
            return digest_of(source), list(_imports(source, package))
    return None


def _imports(source: str, package: list[str]) -> Iterator[str]:
    """What a source imports, and some words that name no module.

    Parsing it would take a third of a cached run.
    """
    for dots, origin, listed in _IMPORT.findall(source.replace("\\\n", " ").expandtabs()):
        names = re.findall(r"[\w.]+", listed)
        if dots or origin:
            parents = package[: len(package) - len(dots) + 1] if dots else []
            yield (module := ".".join([*parents, *filter(None, [origin])]))
            names = [f"{module}.{name}" for name in names]
        yield from names
