"""The content-addressed store of models, stage records and measurements."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from gatecast import atomic
from gatecast.digests import digest_path

Record = TypeVar("Record", bound=BaseModel)


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def folder(self, digest: str) -> Path:
        return self.root / "objects" / digest

    def holds(self, digest: str) -> bool:
        """Whether the object is there, and still has the content that it is named for."""
        folder = self.folder(digest)
        return folder.is_dir() and digest_path(folder) == digest

    def add(self, folder: Path) -> str:
        """Move a finished folder in. It must be on the same file system."""
        digest = digest_path(folder)
        if not self.holds(digest):
            target = self.folder(digest)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.rmtree(target, ignore_errors=True)
            try:
                folder.rename(target)
            except OSError:
                if not self.holds(digest):  # Otherwise another run has just added the same.
                    raise
        return digest

    def read(self, shelf: str, key: str, kind: type[Record]) -> Record | None:
        """A record that is missing or damaged is only work to be done again."""
        with suppress(FileNotFoundError, ValidationError):
            return kind.model_validate_json(self._record(shelf, key).read_bytes())
        return None

    def write(self, shelf: str, key: str, record: BaseModel) -> None:
        atomic.write_text(self._record(shelf, key), record.model_dump_json())

    def _record(self, shelf: str, key: str) -> Path:
        return self.root / shelf / f"{key}.json"
