"""Samples that a toolchain has turned into arrays, so that any other can read them.

They lie one after another in one file, since they may differ in shape.
"""

import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gatecast_stages.frozen import Frozen
from gatecast_stages.runner import Array

_ARRAYS = "arrays.bin"
_INDEX = "index.json"


class Place(Frozen):
    offset: int
    checksum: int
    label: str | None
    stream: int = 0


class Index(Frozen):
    places: list[Place]


class Sample(NamedTuple):
    arrays: Sequence[Array]
    label: str | None = None
    stream: int = 0


def write(folder: Path, samples: Iterable[Sample]) -> list[Place]:
    places = []
    with (folder / _ARRAYS).open("wb") as file:
        for arrays, label, stream in samples:
            checksum = zlib.crc32(arrays[0].tobytes())
            places.append(Place(offset=file.tell(), checksum=checksum, label=label, stream=stream))
            for array in arrays:
                np.save(file, array)
    (folder / _INDEX).write_text(Index(places=places).model_dump_json(), "utf-8")
    return places


def places(folder: Path) -> list[Place]:
    return Index.model_validate_json((folder / _INDEX).read_bytes()).places


def read(folder: Path, place: Place, inputs: int) -> list[Array]:
    with (folder / _ARRAYS).open("rb") as file:
        file.seek(place.offset)
        return [np.load(file) for _ in range(inputs)]
