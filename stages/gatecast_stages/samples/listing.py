"""Finds the files and labels of a data set, without opening a sample."""

import os
from collections.abc import Iterator
from pathlib import Path

from gatecast_stages.errors import InputError, reading
from gatecast_stages.samples.manifests import read_manifest
from gatecast_stages.samples.rows import (
    ARRAY_SUFFIXES,
    AUDIO_SUFFIXES,
    DEBRIS,
    MEDIA_SUFFIXES,
    UNREAD_SUFFIXES,
    Listing,
    Row,
)
from gatecast_stages.samples.truth.coco import Coco
from gatecast_stages.samples.truth.folders import paired_folders

__all__ = ["Listing", "Row", "is_manifest", "list_data"]

_PACKED = {
    **dict.fromkeys((".zip", ".tar", ".gz", ".tgz", ".7z"), "Unpack it, and name the folder"),
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".parquet"), "Save it as CSV"),
    **dict.fromkeys((".pkl", ".pickle", ".pt", ".pth", ".h5"), "Save its arrays with numpy.savez"),
}


def list_data(path: Path, labels: bool = False) -> Listing:
    """Lists the samples at a path. With `labels`, a manifest's or its folders' come too."""
    with reading(path):
        return _listing(path, labels)


def is_manifest(path: Path) -> bool:
    others = (*ARRAY_SUFFIXES, *_PACKED, *MEDIA_SUFFIXES)
    return path.is_file() and not path.name.lower().endswith(others)


def _listing(path: Path, labels: bool) -> Listing:
    if not path.exists():
        raise InputError(f"{path} does not exist. Paths are relative to the config file")
    if path.is_dir():
        pair = paired_folders(path)  # Masks and target pictures are no samples.
        rows = _folder(pair[0], False) if pair else _folder(path, labels)
    elif not path.is_file():
        raise InputError(f"{path} is neither a file nor a folder. Data is read more than once")
    elif path.suffix.lower() in ARRAY_SUFFIXES:
        return Listing("arrays", [Row(str(path))])
    elif path.suffix.lower() in _PACKED:
        raise InputError(f"{path} is not read as it is. {_PACKED[path.suffix.lower()]}")
    elif path.name.lower().endswith(MEDIA_SUFFIXES):
        rows = [Row(str(path))]
    elif coco := Coco.read(path):
        rows = coco.rows(path)
    else:
        rows = read_manifest(path, labels)
    if not rows:
        kinds = "text" if path.is_file() else ", ".join(MEDIA_SUFFIXES)
        raise InputError(f"{path} has no pictures or other samples ({kinds})")
    if rows[0].text:
        return Listing("text", rows)
    sounds = sum(row.path.lower().endswith(AUDIO_SUFFIXES) for row in rows)
    if 0 < sounds < len(rows):
        raise InputError(f"{path} has both pictures and WAV files. Keep the kind the model takes")
    return Listing("audio" if sounds else "images", rows, by_folder=path.is_dir())


def _folder(root: Path, labels: bool) -> list[Row]:
    """Lists files, labelled by their top folder. Either all of them are in one, or none is."""
    found = list(_walk(str(root), None, {os.path.realpath(root)}))
    loose = [path for path, top in found if not top]
    if labels and 0 < len(loose) < len(found):
        raise InputError(
            f"{loose[0]} is in no class's folder, unlike {found[-1][0]}. Move it into one. "
            "If the folders are no classes, name the samples in a list file"
        )
    return [Row(path, top if labels else None) for path, top in found]


def _walk(folder: str, top: str | None, visited: set[str]) -> Iterator[tuple[str, str | None]]:
    """Each sample with its top folder. `os.walk` would pass over a folder that it cannot open."""
    with os.scandir(folder) as scan:
        entries = sorted((e for e in scan if not e.name.startswith(DEBRIS)), key=lambda e: e.name)
    files = [entry for entry in entries if not entry.is_dir()]
    samples = [entry for entry in files if entry.name.lower().endswith(MEDIA_SUFFIXES)]
    if broken := next((entry for entry in samples if not entry.is_file()), None):
        raise InputError(f"{broken.path} is a broken link, or is not a file")
    if unread := [entry.path for entry in files if entry.name.lower().endswith(UNREAD_SUFFIXES)]:
        converted = {os.path.splitext(entry.path)[0] for entry in samples}
        if left := next((p for p in unread if os.path.splitext(p)[0] not in converted), None):
            raise InputError(
                f"{left} is in a format that is not read. Convert it to JPEG, PNG or WAV, "
                "or move it away"
            )
    yield from ((entry.path, top) for entry in samples)
    for entry in entries:
        if entry.is_dir() and (real := os.path.realpath(entry.path)) not in visited:
            visited.add(real)
            yield from _walk(entry.path, top or entry.name, visited)
