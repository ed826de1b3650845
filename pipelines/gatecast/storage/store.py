"""The content-addressed store of models, stage records and measurements."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from gatecast.storage import active_runs
from gatecast.storage.pruning import size_of
from gatecast.storage.volume import LocalVolume, Volume
from gatecast.system import atomic
from gatecast.system.errors import StorageError, check_room
from gatecast.system.hashing import digest_of, digest_path

Record = TypeVar("Record", bound=BaseModel)
_SEALED = re.compile(r'{"seal":"(\w+)","record":(.*)}', re.DOTALL)
"""The seal is a digest of key and record, since a damaged digit would still be valid JSON."""


class Store:
    """Keeps objects and records. A shared volume gets all of them, and supplies missing ones."""

    def __init__(self, root: Path, shared: Volume | None = None) -> None:
        self.root = root
        self._local, self._shared = LocalVolume(root), shared
        self.added_bytes = 0
        """The size of the objects that were made or downloaded through this instance."""

    def folder(self, digest: str) -> Path:
        return self.root / "objects" / digest

    def holds(self, digest: str) -> bool:
        """Whether the object is there, and still has the content that it is named for."""
        return self._holds_here(digest) or self._download(digest)

    def add(self, folder: Path) -> str:
        """Move a finished folder in. It must be on the same file system."""
        check_room(folder)
        digest = digest_path(folder)
        self._move_in(folder, digest)
        if self._shared:
            with _reaching(self._shared):
                self._share(self._shared, digest)
        return digest

    def read(self, shelf: str, key: str, kind: type[Record]) -> Record | None:
        """Reads a record. One that is missing or damaged is None, and only work to do again."""
        name = f"{shelf}/{key}.json"
        active_runs.stamp(self.root / name)
        for volume in filter(None, (self._local, self._shared)):
            with _reaching(volume):
                text = volume.read(name)
            with suppress(ValueError):
                sealed = _SEALED.fullmatch((text or b"").decode())
                if sealed and sealed[1] == digest_of(key, sealed[2]):
                    record = kind.model_validate_json(sealed[2])
                    if volume is self._shared:
                        self._local.write(name, sealed[0])
                    return record
        return None

    def write(self, shelf: str, key: str, record: BaseModel) -> None:
        text = record.model_dump_json()
        sealed = f'{{"seal":"{digest_of(key, text)}","record":{text}}}'
        for volume in filter(None, (self._shared, self._local)):
            with _reaching(volume):
                volume.write(f"{shelf}/{key}.json", sealed)

    def discard(self, digest: str) -> None:
        """Removes an object that has rotted with no sign in its size or its times."""
        atomic.remove(self.folder(digest))

    def _holds_here(self, digest: str) -> bool:
        folder = self.folder(digest)
        active_runs.stamp(folder)
        with suppress(OSError):  # What cannot be read is as good as missing.
            return folder.is_dir() and digest_path(folder) == digest
        return False

    def _move_in(self, folder: Path, digest: str) -> None:
        active_runs.stamp(folder)  # A copy has the time of its original, and would look unused.
        with self._local.locked(""):  # Or one run could remove what another has just mended.
            if not self._holds_here(digest):
                target = self.folder(digest)
                target.parent.mkdir(exist_ok=True)
                atomic.remove(target)
                folder.rename(target)
                self.added_bytes += size_of(target)

    def _share(self, shared: Volume, digest: str) -> None:
        name = f"objects/{digest}"
        if (path := shared.path(name)) and path.is_dir():
            if digest_path(path) == digest:
                return
            shared.remove(name)
        try:
            shared.upload(self.folder(digest), name)
        except OSError:  # Another machine may have just added the same.
            if not (path and path.is_dir() and digest_path(path) == digest):
                raise

    def _download(self, digest: str) -> bool:
        """Fetches a shared object if its content is right, as an upload may be cut off."""
        if not self._shared:
            return False
        spare = atomic.temporary_beside(self.folder(digest))
        try:
            with _reaching(self._shared):
                found = self._shared.fetch(f"objects/{digest}", spare)
                if not found.is_dir() or digest_path(found) != digest:
                    return False
            self._move_in(spare if found == spare else shutil.copytree(found, spare), digest)
            return True
        finally:
            shutil.rmtree(spare, ignore_errors=True)


@contextmanager
def _reaching(volume: Volume) -> Iterator[None]:
    """Makes a full or unmounted folder a stage's error, which a nightly build retries."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        remedy = "Check that it is a folder with room, to which you may write"
        raise StorageError(f"the store at {volume.address('')}: {error}. {remedy}") from None
