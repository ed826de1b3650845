"""Writes that a reader sees whole or not at all."""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path


def temporary_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")


def write_text(path: Path, text: str) -> None:
    partial = temporary_beside(path)
    try:
        partial.write_text(text, encoding="utf-8")
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def point_link(link: Path, target: str) -> None:
    partial = temporary_beside(link)
    partial.symlink_to(target, target_is_directory=True)
    os.replace(partial, link)


def remove(path: Path) -> None:
    """A folder leaves its place in one step, and is only then emptied."""
    if path.is_dir() and not path.is_symlink():
        doomed = temporary_beside(path)
        with suppress(FileNotFoundError):
            path.rename(doomed)
        shutil.rmtree(doomed, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
