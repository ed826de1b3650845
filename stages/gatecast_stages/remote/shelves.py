"""The one folder that gatecast keeps on another machine.

It holds bundles of files, named `SHELF/HASH`. One appears whole or not at all.
"""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

MODEL_BYTES = 2 << 30
"""Past this, the models that were used longest ago make room."""
_SIZES = ".gatecast-sizes"
"""It also marks a folder as ours. The user may have files of their own on a shelf of that name."""
_DAYS_KEPT = {"models": 30, "packages": 30, "python": 30, "code": 30, "scratch": 1}


class Shelves:
    def __init__(self, root: Path) -> None:
        self.root = root
        (root / "scratch").mkdir(parents=True, exist_ok=True)
        self.scratch = Path(tempfile.mkdtemp(dir=root / "scratch"))
        """For this connection alone."""
        (self.scratch / _SIZES).touch()

    def has(self, bundle: str) -> bool:
        """Whether it is there and whole. A board that loses its power cuts new files short."""
        folder = self.root / bundle
        with suppress(OSError, ValueError):
            sizes = json.loads((folder / _SIZES).read_text())
            if all((folder / name).stat().st_size == size for name, size in sizes.items()):
                os.utime(folder)
                return True
        return False

    def write(self, bundle: str, name: str, offset: int, mode: int, content: bytes) -> None:
        path = self.scratch / bundle / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            file.seek(offset)
            file.write(content)

    def keep(self, bundle: str) -> None:
        """Moves a bundle that has been written onto its shelf."""
        draft, place = self.scratch / bundle, self.root / bundle
        files = (path for path in draft.rglob("*") if path.is_file())
        sizes = {str(path.relative_to(draft)): path.stat().st_size for path in files}
        (draft / _SIZES).write_text(json.dumps(sizes))
        place.parent.mkdir(exist_ok=True)
        if place.exists() and not self.has(bundle):
            shutil.rmtree(place, ignore_errors=True)
        try:
            draft.rename(place)
        except OSError:
            if not self.has(bundle):  # Else another run has just sent the same.
                raise

    def prune(self, in_use: Collection[str]) -> None:
        spared = {self.scratch, *(self.root / bundle for bundle in in_use)}
        with suppress(OSError):  # Another run is at it too.
            for shelf, days in _DAYS_KEPT.items():
                ours = (mark.parent for mark in (self.root / shelf).glob(f"*/{_SIZES}"))
                used = {path: path.stat().st_mtime for path in ours}
                size = 0
                for path in sorted(used, key=used.__getitem__, reverse=True):
                    if shelf == "models":
                        size += sum(file.stat().st_size for file in path.rglob("*"))
                    old = time.time() - used[path] > days * 86400
                    if (old or size > MODEL_BYTES) and path not in spared:
                        shutil.rmtree(path.rename(self.scratch / path.name))

    def close(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
