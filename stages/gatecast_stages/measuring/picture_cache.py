"""Keeps the pictures that a run's gates compare on, so that each is chosen and decoded once."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gatecast_stages.messages.feed import Feed
from gatecast_stages.runner import Array
from gatecast_stages.samples.rows import ARRAY_SUFFIXES
from gatecast_stages.samples.stream import Entry, Samples

MAX_BYTES = 1 << 28


def held_aside(feed: Feed, limit: int, folder: Path) -> list[Entry]:
    """As `Samples.held_aside`. Several processes may use one folder at once."""
    pictures = feed.path and not feed.prepared and feed.path.suffix.lower() not in ARRAY_SUFFIXES
    if not pictures or feed.labelled:
        return Samples(feed).held_aside(limit)
    # The folder's one subfolder is named for the number of samples.
    for known in folder.glob("*"):
        files = [known / f"{place}.npy" for place in range(int(known.name))]
        if all(file.exists() for file in files):
            return [Entry(partial(_read, file)) for file in files]
    entries = Samples(feed).held_aside(limit)
    (known := folder / str(len(entries))).mkdir(parents=True, exist_ok=True)
    return [
        replace(
            entry, load=partial(_keep, entry, known / f"{place}.npy", MAX_BYTES // len(entries))
        )
        for place, entry in enumerate(entries)
    ]


def _read(file: Path) -> list[Array]:
    return [np.load(file)]


def _keep(entry: Entry, file: Path, max_bytes: int) -> list[Array]:
    if file.exists():
        return _read(file)
    (picture,) = entry.load()
    if picture.nbytes <= max_bytes:
        np.save(unfinished := file.with_suffix(f".{os.getpid()}.npy"), picture)
        unfinished.rename(file)
    return [picture]
