"""A model must not get any other file of the user's copied into what is published."""

import os
from pathlib import Path


def leads_outside(name: str) -> bool:
    """Of a name that is meant to be relative to some folder."""
    return os.path.isabs(name) or ".." in Path(name).parts


def belongs_to(model: Path, file: Path) -> bool:
    """Whether `file`, with its links followed, is in or under the folder of the file `model`."""
    real = Path(os.path.realpath(file))
    # A hub's cache links each of a model's files into one folder of blobs.
    return real.parent == model.resolve().parent or real.is_relative_to(model.parent.resolve())
