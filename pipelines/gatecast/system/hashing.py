"""Content hashes of values, files and folders."""

import hashlib
import json
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gatecast.system import atomic
from gatecast.system.home import home

_SETTLED_NS = 50_000_000
_COARSE_SETTLED_NS = 2_000_000_000
"""A file can change again within one tick of its file system's clock, with no sign in its times."""


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def digest_files(paths: Sequence[str | Path]) -> str:
    """Hashes the contents, in order. Files of known size, times and inode are not read again."""
    stats = [os.stat(path) for path in paths]
    seen = [(s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]
    memo = home() / "digests" / digest_of(seen)
    with suppress(OSError):
        if re.fullmatch(rb"[0-9a-f]{32}", known := memo.read_bytes()):
            os.utime(memo)  # Pruning goes by the last use.
            return known.decode()
    changed = max((stat.st_ctime_ns for stat in stats), default=0)
    settled = time.time_ns() - changed > (_SETTLED_NS if changed % 10**7 else _COARSE_SETTLED_NS)
    digest = digest_of([digest_file(path) for path in paths])
    if settled:
        with suppress(OSError):
            atomic.write_text(memo, digest)
    return digest


def files_in(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def digest_path(path: Path) -> str:
    """Hashes a file's content, or the names and contents in a folder."""
    files = files_in(path)
    return digest_of([file.relative_to(path).as_posix() for file in files], digest_files(files))


def digest_file(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
