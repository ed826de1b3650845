"""Hashes the code that a stage runs, so that a change to it reruns the stage."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from gatecast.system.hashing import digest_of
from gatecast_stages.catalog import declared, package_roots
from gatecast_stages.stage import Source

_OWN_ROOT = str(Path(__file__).parents[2])
_IMPORT = re.compile(
    r"(?:from *(\.*)([\w.]*) *)?import\b"
    r"(?=( *\((?:[^)#]|#.*)*+\)|[^;#\n]*))"  # A list in brackets, or the rest of the statement.
)


def digest_code(names: Iterable[str]) -> str:
    """Of these modules and of all that they import from gatecast or a plugin."""
    found: dict[str, str] = {}
    pending = [name.partition(":")[0] for name in names]
    while pending:
        if (name := pending.pop()) not in found and (module := _read_module(name)):
            found[name], imports = module
            pending += imports
    return digest_of(found)


def builders_of(format: str) -> list[str]:
    """A stored PyTorch model names its source's code, which builds it again for each reader."""
    sources = declared(Source) if format == "pytorch" else ()
    return [source.stage.run for source in sources if source.format == format]


@cache
def _read_module(name: str) -> tuple[str, list[str]] | None:
    """Its digest and its imports."""
    if not (root := {**package_roots(), "gatecast": _OWN_ROOT}.get(name.partition(".")[0])):
        return None
    stem = os.path.join(root, *name.split("."))
    for file, package in (
        (f"{stem}.py", name.split(".")[:-1]),
        (f"{stem}/__init__.py", name.split(".")),
    ):
        if os.path.isfile(file):
            source = Path(file).read_text("utf-8", errors="surrogateescape")
            return digest_of(source), list(_imports(source, package))
    return None


def _imports(source: str, package: list[str]) -> Iterator[str]:
    """With some words that name no module. Parsing would take a third of a cached run."""
    for dots, origin, listed in _IMPORT.findall(source.replace("\\\n", " ").expandtabs()):
        names = re.findall(r"[\w.]+", listed)
        if dots or origin:
            parents = package[: len(package) - len(dots) + 1] if dots else []
            yield (module := ".".join([*parents, *filter(None, [origin])]))
            names = [f"{module}.{name}" for name in names]
        yield from names
