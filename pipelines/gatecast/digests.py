"""Content hashes of files, folders and our own code."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from gatecast import atomic
from gatecast.home import home
from gatecast_stages.catalog import declared, package_roots
from gatecast_stages.stage import Source

_OWN_ROOT = str(Path(__file__).parents[1])
_IMPORT = re.compile(
    r"(?:from *(\.*)([\w.]*) *)?import\b"
    r"(?=( *\((?:[^)#]|#.*)*+\)|[^;#\n]*))"  # A list in brackets, or the rest of the statement.
)
_SETTLED_NS = 50_000_000
_COARSE_SETTLED_NS = 2_000_000_000
"""A file can change again within one tick of its file system's clock, with no sign in its times."""


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def digest_files(paths: Sequence[str | Path]) -> str:
    """Of the contents, in order. Files whose size, times and inode are known are not read again."""
    stats = [os.stat(path) for path in paths]
    seen = [(s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]
    memo = home() / "digests" / digest_of(seen)
    with suppress(OSError):
        if re.fullmatch(rb"[0-9a-f]{32}", known := memo.read_bytes()):
            return known.decode()
    changed = max((stat.st_ctime_ns for stat in stats), default=0)
    settled = time.time_ns() - changed > (_SETTLED_NS if changed % 10**7 else _COARSE_SETTLED_NS)
    digest = digest_of([_digest_file(path) for path in paths])
    if settled:
        with suppress(OSError):
            atomic.write_text(memo, digest)
    return digest


def files_in(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def digest_path(path: Path) -> str:
    """Of a file's content, or of the names and contents in a folder."""
    files = files_in(path)
    return digest_of([file.relative_to(path).as_posix() for file in files], digest_files(files))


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


def _digest_file(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
