"""Reads `.npy` and `.npz` files one sample at a time, so that their size does not matter."""

import lzma
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from gatecast_stages.errors import InputError, reading
from gatecast_stages.runner import Array
from gatecast_stages.samples.label_columns import LABEL_COLUMNS, label_key
from gatecast_stages.samples.limits import check_tensor

LABELS = "labels"
STREAM = "stream"
"""The array or key whose value changes where a new stream of frames begins."""

_DAMAGE = (
    ValueError, EOFError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error,
    lzma.LZMAError, RuntimeError,
)  # fmt: skip
"""NumPy parses a header as Python, and `zipfile` raises the last for a member with a password."""


class ArrayRows:
    """The rows of one array. A memory map would count each page it touched against the process."""

    def __init__(self, file: IO[bytes], size: int, where: str) -> None:
        first_version = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        self.shape, self._by_column, self._dtype = header(file)
        self._file = file
        if self._dtype.kind not in "fiub":
            raise InputError(f"{where} holds {self._dtype} values. Save plain numbers")
        if not self.shape or not self.shape[0]:
            raise InputError(f"{where} has no samples. Its first axis must count them")
        if min(self.shape) < 1:
            raise InputError(f"{where} has the shape {list(self.shape)}, which holds no values")
        if self._by_column:
            check_tensor(
                f"{where}, read whole for its Fortran order,", self.shape, self._dtype.name
            )
        check_tensor(f"a sample of {where}", self.shape[1:], self._dtype.name)
        if file.tell() + math.prod(self.shape) * self._dtype.itemsize > size:
            raise InputError(f"{where} is damaged: it is too short for {list(self.shape)}")

    def __iter__(self) -> Iterator[Array]:
        if self._by_column:  # No row is contiguous on disk.
            yield from self._read(self.shape[::-1]).T
        else:
            yield from (self._read(self.shape[1:]) for _ in range(self.shape[0]))

    def _read(self, shape: tuple[int, ...]) -> Array:
        data = self._file.read(math.prod(shape) * self._dtype.itemsize)
        return np.frombuffer(data, self._dtype).reshape(shape)


@contextmanager
def open_arrays(
    path: Path, names: Sequence[str], labelled: bool = False, optional: Sequence[str] = ()
) -> Iterator[dict[str, ArrayRows]]:
    """The array of each named input, and the labels if they are wanted and there are any.

    The `optional` arrays are given too, where the file has them.
    """
    try:
        with reading(path), ExitStack() as stack:
            files: dict[str, tuple[IO[bytes], int]]
            if path.suffix.lower() == ".npy":
                files = {"": (stack.enter_context(path.open("rb")), path.stat().st_size)}
            else:
                archive = stack.enter_context(zipfile.ZipFile(path))
                files = {
                    member.filename.removesuffix(".npy"): (archive.open(member), member.file_size)
                    for member in archive.infolist()
                }
            members = _members(path, [m for m in files if m not in optional], names, labelled)
            members += [(name, name) for name in optional if name in files]
            arrays = {name: ArrayRows(*files[m], f"{path} {m}".strip()) for name, m in members}
            if len({array.shape[0] for array in arrays.values()}) > 1:
                counts = ", ".join(f"{name} has {a.shape[0]}" for name, a in arrays.items())
                raise InputError(f"the arrays in {path} differ in their samples: {counts}")
            yield arrays
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged or is not a NumPy file: {error}") from None


def _members(
    path: Path, found: list[str], names: Sequence[str], labelled: bool
) -> list[tuple[str, str]]:
    """Each input's name, or `LABELS`, with the member that holds it."""
    others = [member for member in found if member in names or member not in (*LABEL_COLUMNS, "y")]
    others = others or found
    members = others if len(names) == 1 == len(others) else names
    if missing := [member for member in members if member not in found]:
        raise InputError(
            f"{path} has no array for the input {', '.join(missing)}. "
            f"Save an .npz file with one array for each of: {', '.join(names)}"
        )
    spare = [member for member in found if member not in members]
    key = label_key(str(path), spare) if labelled and LABELS not in names else None
    return [*zip(names, members, strict=True), *([(LABELS, key)] if key else [])]
