"""Pairs pictures with the files of another folder: YOLO's text files, masks or target pictures."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from gatecast_stages.errors import InputError
from gatecast_stages.messages.metrics import Objects, Truth
from gatecast_stages.samples.rows import DEBRIS, IMAGE_SUFFIXES
from gatecast_stages.samples.text import numbered_lines, read_text

_SAMPLES = ("images", "image", "imgs", "img", "jpegimages", "inputs", "input", "lr")
_LABELS = ("labels", "masks", "mask", "segmentationclass", "annotations", "targets", "gt", "hr")
_MARK = re.compile(r"[_.-](mask|gt|label|seg|target|hr)$", re.IGNORECASE)


def paired_folders(root: Path) -> tuple[Path, Path] | None:
    """Gives the folder of the pictures and that of their labels, where `root` holds both."""
    with os.scandir(str(root)) as scan:
        folders = {entry.name.lower(): Path(entry) for entry in scan if entry.is_dir()}
    pictures = next((folders[name] for name in _SAMPLES if name in folders), None)
    for labels in (folders[name] for name in _LABELS if name in folders):
        if pictures and _files(labels):
            return pictures, labels
    return None


def yolo_folders(sample: str) -> tuple[Path, Path] | None:
    """Finds the labels as YOLO does, in the folder `labels` that is beside the last `images`."""
    pictures = next((up for up in Path(sample).parents if up.name == "images"), None)
    if pictures and next((labels := pictures.with_name("labels")).rglob("*.txt"), None):
        return pictures, labels
    return None


def folder_truth(samples: Sequence[str], root: Path, labels: Path, whole: bool = False) -> Truth:
    """Gives each sample under `root` the file of its name under `labels`.

    With `whole`, every such file must have a sample.
    """
    files = _files(labels)
    texts = [file for file in files if file.suffix.lower() == ".txt"]
    yolo = len(texts) * 2 >= len(files) or labels == root
    by_key = defaultdict(list)
    for file in texts if yolo else [file for file in files if file.suffix.lower() != ".txt"]:
        by_key[_key(file, labels)].append(file)
    keys = [_key(sample, root) for sample in samples]
    for key in by_key.keys() - keys:
        marked = by_key.pop(key)
        by_key[_MARK.sub("", key)] += marked
    if by_key.keys().isdisjoint(keys):
        raise InputError(
            f"{labels} has no file for {samples[0]} or any other picture. A picture's labels are "
            "in a .txt file or a picture of the same name"
        )
    if whole and (spare := by_key.keys() - {*keys, "classes", "labels"}):
        raise InputError(
            f"{by_key[min(spare)][0]} has no picture in {root}. Add it, or remove this"
        )
    found = [by_key[key] for key in keys]
    for sample, own in zip(samples, found, strict=True):
        if own[1:] or not (own or yolo):  # To YOLO, a picture without a file shows no object.
            raise InputError(f"{sample} has {len(own)} files of its name in {labels}. It needs one")
    if not yolo:
        return Truth(kind="pictures", samples=list(samples), values=[str(own[0]) for own in found])
    values = [_yolo(own[0]) if own else Objects(boxes=[]) for own in found]
    return Truth(kind="boxes", samples=list(samples), values=values)


def _files(folder: Path) -> list[Path]:
    def stop(error: OSError) -> None:
        raise error  # To YOLO, the pictures of a folder that was passed over would show nothing.

    files = []
    for place, folders, names in os.walk(folder, onerror=stop, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(DEBRIS)]
        files += [
            Path(place, name)
            for name in sorted(names)
            if name.lower().endswith((".txt", *IMAGE_SUFFIXES)) and not name.startswith(DEBRIS)
        ]
    return files


def _key(file: str | Path, root: Path) -> str:
    return os.path.splitext(os.path.relpath(file, root))[0]


def _yolo(path: Path) -> Objects:
    boxes = []
    for number, line in numbered_lines(read_text(path)):
        if not (cells := line.partition("#")[0].split()):
            continue
        try:
            index, x, y, width, height = map(float, cells)
        except ValueError:
            index = math.nan
        if not (index >= 0 and index.is_integer()):
            raise InputError(
                f'{path}:{number}: "{line[:80]}" is no box. Write a class from 0, and then the '
                "centre's x and y, the width and the height, with spaces between them"
            )
        if not all(0 <= value <= 1.01 for value in (x, y, width, height)):
            raise InputError(f"{path}:{number}: give the box in fractions of the picture, 0 to 1")
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        boxes.append((*corners, int(index), False))
    return Objects(boxes=boxes, size=(1, 1))
