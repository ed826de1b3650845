"""A folder on this machine or on remote storage, behind the few operations that both make safe."""

import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from gatecast.system import atomic


class Volume(ABC):
    """Holds files under relative names with forward slashes. Trouble raises `OSError`."""

    @abstractmethod
    def address(self, name: str) -> str: ...

    @abstractmethod
    def read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def write(self, name: str, text: str) -> None:
        """Writes a file so that a reader sees all of it or none."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """Lists a folder, sorted, and without unfinished entries."""

    @abstractmethod
    def files(self, folder: str) -> list[str]:
        """Lists the files at any depth, relative to the folder."""

    @abstractmethod
    def remove(self, name: str) -> None: ...

    @abstractmethod
    def upload(self, folder: Path, name: str, last: Mapping[str, str] | None = None) -> None:
        """Copies a folder in. `last` holds more files, as text, never seen before the others."""

    @abstractmethod
    def fetch(self, name: str, spare: Path) -> Path:
        """The folder on this machine: where it is, or downloaded to `spare`."""

    @abstractmethod
    def point(self, link: str, target: str) -> None:
        """Moves a link in one step."""

    @abstractmethod
    def pointee(self, link: str) -> str | None: ...

    def path(self, name: str) -> Path | None:
        """Gives the path on this machine, or None on remote storage."""
        return None

    def sweep(self, folder: str) -> None:
        """Remove what killed writers left in a folder. Call it under the lock that they take."""
        for path in top.glob(".*.partial") if (top := self.path(folder)) else ():
            if re.fullmatch(atomic.PARTIAL, path.name):
                atomic.remove(path)

    def locked(self, folder: str) -> AbstractContextManager[object]:
        """Locks a folder. Remote storage cannot, so there Prefect keeps a model's runs apart."""
        return nullcontext()


class LocalVolume(Volume):
    def __init__(self, root: Path) -> None:
        self.root = root

    def address(self, name: str) -> str:
        return str(self.root / name)

    def path(self, name: str) -> Path:
        return self.root / name

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return self.path(name).read_bytes()
        return None

    def write(self, name: str, text: str) -> None:
        atomic.write_text(self.path(name), text)

    def names(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return sorted(name for name in os.listdir(self.path(folder)) if name[0] != ".")
        return []

    def files(self, folder: str) -> list[str]:
        top = self.path(folder)
        inside = (path for path in top.rglob("*") if path.is_symlink() or not path.is_dir())
        return [path.relative_to(top).as_posix() for path in inside]

    def remove(self, name: str) -> None:
        atomic.remove(self.path(name))

    def upload(self, folder: Path, name: str, last: Mapping[str, str] | None = None) -> None:
        partial = atomic.temporary_beside(self.path(name))
        try:
            partial.mkdir()
            for path in sorted(folder.rglob("*")):  # `copytree` would bury the reason in a list.
                copy = partial / path.relative_to(folder)
                copy.mkdir() if path.is_dir() else shutil.copyfile(path, copy)
            for file, text in (last or {}).items():
                (partial / file).write_text(text, encoding="utf-8")
            atomic.flush(*partial.rglob("*"), partial)
            partial.rename(self.path(name))
            atomic.flush(partial.parent)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def fetch(self, name: str, spare: Path) -> Path:
        return self.path(name)

    def point(self, link: str, target: str) -> None:
        path = self.path(link)
        if path.is_dir() and not path.is_symlink():  # A copy of the output has followed the link.
            atomic.remove(path)
        (partial := atomic.temporary_beside(path)).symlink_to(target, target_is_directory=True)
        partial.replace(path)
        atomic.flush(path.parent)

    def pointee(self, link: str) -> str | None:
        return os.readlink(self.path(link)) if self.path(link).is_symlink() else None

    def locked(self, folder: str) -> AbstractContextManager[object]:
        return atomic.locked(self.path(folder) / ".lock")
