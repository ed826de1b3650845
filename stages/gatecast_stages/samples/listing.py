"""Finds the files and labels of a data set, without opening a sample."""

import os
from pathlib import Path

from gatecast_stages.errors import InputError
from gatecast_stages.samples.manifests import read_manifest
from gatecast_stages.samples.rows import (
    ARRAY_SUFFIXES,
    AUDIO_SUFFIXES,
    MEDIA_SUFFIXES,
    Listing,
    Row,
)

__all__ = ["Listing", "Row", "list_data"]

_DEBRIS = (".", "__MACOSX", "@eaDir")


def list_data(path: Path, labels: bool = False) -> Listing:
    """`labels` says whether a manifest's labels, or the names of class folders, are wanted."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Paths are relative to the config file")
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return Listing("arrays", [Row(str(path))])
    if path.is_dir():
        rows = _folder(path, labels)
    elif path.name.lower().endswith(MEDIA_SUFFIXES):
        rows = [Row(str(path))]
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
    """Files are labelled by their top folder, if every one of them is in a folder."""
    found: list[tuple[str, str | None]] = []
    visited = set()
    for folder, folders, files in os.walk(root, followlinks=True):
        visited.add(os.path.realpath(folder))
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(_DEBRIS)
            and os.path.realpath(os.path.join(folder, name)) not in visited
        )
        top = next(iter(Path(folder).relative_to(root).parts), None)
        found += (
            (os.path.join(folder, name), top)
            for name in sorted(files)
            if name.lower().endswith(MEDIA_SUFFIXES) and not name.startswith(".")
        )
    labelled = labels and all(top for _, top in found)
    return [Row(path, top if labelled else None) for path, top in found]
