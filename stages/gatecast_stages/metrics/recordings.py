"""The file in which a measuring process hands a model's outputs to the one that compares them."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gatecast_stages.runner import Array

_NO_LABEL = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Record:
    """What a model gave for one sample."""

    outputs: Sequence[Array]
    label: int | None = None
    checksum: int = 0
    """Of the inputs. It tells a copy from a new sample."""

    def write(self, file: BinaryIO) -> None:
        head = [_NO_LABEL if self.label is None else self.label, self.checksum, len(self.outputs)]
        for array in (np.array(head), *self.outputs):
            np.save(file, array)


def read_records(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        while file.peek(1):
            label, checksum, count = np.load(file).tolist()
            outputs = [np.load(file) for _ in range(count)]
            yield Record(outputs, None if label == _NO_LABEL else label, checksum)


def checksum_of(inputs: Sequence[Array]) -> int:
    return hash(tuple(zlib.crc32(np.ascontiguousarray(array).data) for array in inputs))
