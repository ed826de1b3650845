"""A volume on S3-compatible storage, or on anything else that fsspec reaches."""

import mimetypes
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec

from gatecast.storage.volume import Volume
from gatecast.system.errors import StorageError
from gatecast.system.hashing import files_in
from gatecast.system.redaction import redacted
from gatecast_stages.errors import InputError


class RemoteVolume(Volume):
    def __init__(self, protocol: str, root: str) -> None:
        self._protocol, self._root = protocol, root
        try:
            # Other machines write here too, so no listing may be remembered.
            self._files = fsspec.filesystem(protocol, use_listings_cache=False)
        except (ImportError, TypeError, ValueError) as error:
            remedy = "Install gatecast[s3]" if protocol == "s3" else error
            raise InputError(f"{protocol}://{root} cannot be opened. {remedy}") from None

    def address(self, name: str) -> str:
        return f"{self._protocol}://{self._root}/{name}"

    def read(self, name: str) -> bytes | None:
        with self._reaching(name) as key, suppress(FileNotFoundError):
            return bytes(self._files.cat_file(key))
        return None

    def write(self, name: str, text: str) -> None:
        kind = mimetypes.guess_type(name)[0] if self._protocol == "s3" else None
        with self._reaching(name) as key:
            self._files.pipe_file(key, text.encode(), **({"ContentType": kind} if kind else {}))

    def names(self, folder: str) -> list[str]:
        with self._reaching(folder) as key, suppress(FileNotFoundError):
            found = (entry.rstrip("/") for entry in self._files.ls(key, detail=False))
            return sorted(entry.rpartition("/")[2] for entry in found if entry != key)
        return []

    def files(self, folder: str) -> list[str]:
        with self._reaching(folder) as key:
            return [file.lstrip("/").removeprefix(f"{key}/") for file in self._files.find(key)]

    def remove(self, name: str) -> None:
        with self._reaching(name) as key, suppress(FileNotFoundError):
            for file in self._files.find(key):
                self._files.rm_file(file)

    def upload(self, folder: Path, name: str, last: Mapping[str, str] | None = None) -> None:
        with self._reaching(name) as key:
            for file in files_in(folder):
                self._files.put_file(str(file), f"{key}/{file.relative_to(folder).as_posix()}")
        for extra, text in (last or {}).items():
            self.write(f"{name}/{extra}", text)

    def fetch(self, name: str, spare: Path) -> Path:
        with self._reaching(name) as key:
            for file in self._files.find(key):
                relative = Path(file.lstrip("/")).relative_to(key)
                if ".." not in relative.parts:  # A key is any text, and not a path.
                    (spare / relative).parent.mkdir(parents=True, exist_ok=True)
                    self._files.get_file(file, str(spare / relative))
        return spare

    def point(self, link: str, target: str) -> None:
        self.write(link, target)

    def pointee(self, link: str) -> str | None:
        return text.decode(errors="replace").strip() if (text := self.read(link)) else None

    @contextmanager
    def _reaching(self, name: str) -> Iterator[str]:
        try:
            yield f"{self._root}/{name}".rstrip("/")
        except Exception as error:  # Each back end has its own errors.
            remedy = "Check the address, the bucket and the credentials"
            raise StorageError(redacted(f"{self.address(name)}: {error}. {remedy}")) from None
