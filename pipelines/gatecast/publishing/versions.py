"""The versions of one target, and the links `latest` and `baseline` that point into them."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from gatecast.storage.active_runs import RUN_ID, new_run_id
from gatecast.storage.addresses import volume_at
from gatecast.storage.volume import Volume
from gatecast.system.errors import StorageError
from gatecast.system.hashing import digest_path, files_in
from gatecast_stages.catalog import declared
from gatecast_stages.errors import InputError, suggest
from gatecast_stages.stage import Format

MANIFEST = "manifest.json"
WITHDRAWN = "withdrawn.json"
Link = Literal["latest", "baseline"]
LINKS: tuple[Link, ...] = ("latest", "baseline")
Manifest = dict[str, Any]
_INCIDENTAL = re.compile(r"(.*/)?(\.DS_Store|__pycache__/.*)")
"""Left by looking at a version, or by importing its `usage.py`."""


def _of_a_model(file: str) -> bool:
    """Whether a file is taken for ours in a version that has no manifest to say so."""
    names = (format.filename for format in declared(Format) if not format.from_code)
    return file.partition("/")[0].removesuffix(".data") in names


class DamagedError(StorageError):
    """The copy that was about to be published is not what was measured."""


@dataclass(frozen=True)
class Versions:
    volume: Volume
    folder: str
    """`<name>/<target>`."""

    def all(self) -> list[str]:
        """Lists the versions, oldest first, and nothing that gatecast did not write."""
        names = self.volume.names(f"{self.folder}/versions")
        return [name for name in names if re.fullmatch(RUN_ID, name)]

    def at(self, link: Link) -> str | None:
        if target := self.volume.pointee(f"{self.folder}/{link}"):
            version = target.rstrip("/").rpartition("/")[2]
            return version if re.fullmatch(RUN_ID, version) else None
        # Where the output was copied, the link may have become a copy of its version.
        copy = self._json(f"{self.folder}/{link}/{MANIFEST}")
        known = isinstance(copy, dict) and copy.get("version") in self.all()
        return copy["version"] if known else None

    def place(self, version: str) -> str:
        return f"{self.folder}/versions/{version}"

    def manifest(self, version: str | None) -> Manifest | None:
        """Reads a version's manifest, or gives None if it is missing, unfinished or damaged."""
        manifest = self._json(f"{self.place(version)}/{MANIFEST}") if version else None
        whole = isinstance(manifest, dict) and all(
            isinstance(manifest.get(key), dict) for key in ("model", "files")
        )
        return manifest if whole else None

    def withdrawn(self) -> list[str]:
        """The digests of the models that were rolled back."""
        digests = self._json(f"{self.folder}/{WITHDRAWN}")
        return list(map(str, digests)) if isinstance(digests, list) else []

    def publish(
        self, stored: Path, manifest: Manifest, keep: int, pack: Callable[[Path], Path] = Path
    ) -> str:
        """Writes a version whole, and only then moves `latest`. Returns the version.

        `pack` gives the folder to publish in place of `stored`, if a new version is needed.
        `latest` stays where a run that began after this one has put it.
        """
        with self.volume.locked(self.folder):
            self._check_links()
            for folder in (self.folder, f"{self.folder}/versions"):
                self.volume.sweep(folder)
            version = latest = self.at("latest")
            if not version or not self._holds(version, manifest):
                version = str(manifest["version"])
                self._write(version, pack(stored), manifest)
                # One from the future is the work of a wrong clock, and must not stay for ever.
                if not (latest and version < latest < new_run_id(datetime.now(UTC))):
                    self._make_latest(version)
            if not self.at("baseline"):
                self._point("baseline", version)
            for old in set(self._surplus(keep)) - {version, *map(self.at, LINKS)}:
                if not self._foreign(self.place(old)):
                    self.volume.remove(self.place(old))
        return version

    def earlier(self) -> str:
        """The newest one before `latest` that holds another model, and was not rolled back."""
        current = self.at("latest") or ""
        unwanted = {*self.withdrawn(), self._digest(current), None}
        for version in reversed(self.all()):
            if version < current and self._digest(version) not in unwanted:
                return self.usable(version)
        raise InputError(f"{self.folder} has no earlier version to roll back to")

    def usable(self, version: str) -> str:
        if version not in (known := self.all()):
            raise InputError(f'{self.folder} has no version "{version}". {suggest(version, known)}')
        if not (manifest := self.manifest(version)) or not self._intact(version, manifest):
            raise InputError(f"version {version} of {self.folder} is damaged. Name another")
        return version

    def roll_back(self, version: str) -> None:
        with self.volume.locked(self.folder):
            self._check_links()
            self._make_latest(self.usable(version), withdraw=self._digest(self.at("latest")))

    def pin(self, version: str) -> None:
        with self.volume.locked(self.folder):
            self._check_links()
            self._point("baseline", self.usable(version))

    def _write(self, version: str, folder: Path, manifest: Manifest) -> None:
        place, text = self.place(version), manifest_text(folder, manifest)
        self.volume.remove(place)  # A nightly build's earlier try.
        self.volume.upload(folder, place, {MANIFEST: text})
        if not self._intact(version, json.loads(text)):
            self.volume.remove(place)
            raise DamagedError(f"the copy in {self.volume.address(place)} came out damaged")

    def _check_links(self) -> None:
        for link in LINKS:
            name = f"{self.folder}/{link}"
            path, linked = self.volume.path(name), self.volume.pointee(name)
            if (linked or (path and path.exists())) and not self.at(link):
                where = self.volume.address(name)
                raise InputError(f"{where} is not a link of gatecast's. Move it, or change --out")
            if path and not linked and (own := self._foreign(name)):
                raise InputError(f"{path / own[0]} is not gatecast's. Move it, or change --out")

    def _foreign(self, place: str) -> list[str]:
        """The files that someone else has put into a version, as by saving them in `latest`."""
        manifest = self._json(f"{place}/{MANIFEST}")
        listed = manifest.get("files") if isinstance(manifest, dict) else None
        ours = listed.__contains__ if isinstance(listed, dict) else _of_a_model
        files = (file for file in self.volume.files(place) if not _INCIDENTAL.fullmatch(file))
        return sorted(file for file in files if file != MANIFEST and not ours(file))

    def _surplus(self, keep: int) -> list[str]:
        """Picks versions to remove, unfinished and rolled back first, so that a fallback stays."""
        if len(versions := self.all()) <= keep:
            return []
        unwanted = {*self.withdrawn(), None}
        return sorted(versions, key=lambda version: self._digest(version) not in unwanted)[:-keep]

    def _make_latest(self, version: str, withdraw: str | None = None) -> None:
        self._point("latest", version)
        known, published = self.withdrawn(), self._digest(version)
        digests = sorted(
            {digest for digest in (*known, withdraw) if digest and digest != published}
        )
        if digests != known:
            self.volume.write(f"{self.folder}/{WITHDRAWN}", json.dumps(digests))

    def _point(self, link: Link, version: str) -> None:
        self.volume.point(f"{self.folder}/{link}", f"versions/{version}")

    def _digest(self, version: str | None) -> str | None:
        return manifest["model"].get("digest") if (manifest := self.manifest(version)) else None

    def _holds(self, version: str, manifest: Manifest) -> bool:
        """Whether the version is this very model, undamaged, under the same description."""
        old = self.manifest(version) or {}
        keys = ("source", "model", "image", "package")
        same = all(old.get(key) == manifest.get(key) for key in keys)
        return same and self._intact(version, old)

    def _intact(self, version: str, manifest: Manifest) -> bool:
        """Checks a version's files. Remote ones are only listed, since reading is a download."""
        if folder := self.volume.path(self.place(version)):
            return matches(folder, manifest)
        return manifest["model"].get("file") in self.volume.names(self.place(version))

    def _json(self, name: str) -> Any:
        with suppress(ValueError):
            return json.loads(self.volume.read(name) or "null")


def manifest_text(folder: Path, manifest: Manifest) -> str:
    files = {file.relative_to(folder).as_posix(): digest_path(file) for file in files_in(folder)}
    return json.dumps({**manifest, "files": files}, indent=2) + "\n"


def matches(folder: Path, manifest: Manifest) -> bool:
    files = ((folder / name, digest) for name, digest in manifest["files"].items())
    return all(path.is_file() and digest_path(path) == digest for path, digest in files)


def versions_of(out: str, name: str, target: str | None = None) -> list[Versions]:
    """Opens the versions of every published target of a model, or of the one that is named."""
    volume = volume_at(out)
    if name not in (names := [n for n in volume.names("") if n != "index.html"]):
        where = volume.address("")
        raise InputError(f'{where} has no model "{name}". {suggest(name, names)}')
    found = {t: Versions(volume, f"{name}/{t}") for t in volume.names(name)}
    published = [t for t, versions in found.items() if versions.at("latest")]
    if target and target not in published:
        raise InputError(f'{name} has no published target "{target}". {suggest(target, published)}')
    if not published:
        raise InputError(f"no build of {name} has been published")
    return [found[t] for t in ([target] if target else published)]
