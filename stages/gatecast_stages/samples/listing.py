"""Finds the files and labels of a data set, without opening a sample."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gatecast_stages.errors import InputError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
ARRAY_SUFFIXES = (".npy", ".npz")

_ROW = re.compile(
    rf"""["']?(?P<path>.*?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))["']?"""
    r"""(?:[\s,;]+["']?(?P<label>[^\s,;"']*).*)?""",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Row:
    path: str
    label: int | None = None


@dataclass(frozen=True)
class Listing:
    kind: Literal["images", "arrays", "generator"]
    rows: list[Row]

    @property
    def labelled(self) -> bool:
        return self.rows[0].label is not None


def list_data(path: Path, labels: bool = False) -> Listing:
    """`labels` says whether a list file's second column is wanted."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Paths are relative to the config file")
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return Listing("arrays", [Row(str(path))])
    rows = _folder(path) if path.is_dir() else _list_file(path, labels)
    if not rows:
        raise InputError(f"{path} has no pictures ({', '.join(IMAGE_SUFFIXES)})")
    return Listing("images", rows)


def _folder(root: Path) -> list[Row]:
    rows: list[Row] = []
    for folder, folders, files in os.walk(root, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        rows += (
            Row(os.path.join(folder, name))
            for name in sorted(files)
            if name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")
        )
    return rows


def _list_file(path: Path, labels: bool) -> list[Row]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8") from None
    rows = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        if not (match := _ROW.fullmatch(line)):
            raise InputError(f'{path}:{number}: "{line[:80]}" does not name a picture')
        file = os.path.join(path.parent, match["path"].replace("\\", "/"))
        if not os.path.isfile(file):
            raise InputError(f"{path}:{number}: {file} does not exist")
        label = match["label"] if labels else None
        if label and not label.isdecimal():
            raise InputError(f'{path}:{number}: the label "{label}" is not a class index')
        rows.append(Row(file, int(label) if label else None))
        if (rows[0].label is None) != (rows[-1].label is None):
            raise InputError(f"{path}:{number}: give every picture a label, or none")
    return rows
