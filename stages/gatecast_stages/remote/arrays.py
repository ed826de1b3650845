"""Arrays as bytes. Nothing is pickled, so neither machine can run code on the other this way."""

import io
from collections.abc import Mapping, Sequence

import numpy as np

from gatecast_stages.runner import Array


def pack(arrays: Sequence[Array], names: Sequence[str] = ()) -> bytes:
    file = io.BytesIO()
    np.save(file, np.array(names or [""] * len(arrays), str))
    for array in map(np.asarray, arrays):
        np.save(file, array.astype(str) if array.dtype == object else array, allow_pickle=False)
    return file.getvalue()


def unpack(content: bytes) -> list[Array]:
    return [array for _, array in _read(content)]


def unpack_named(content: bytes) -> Mapping[str, Array]:
    return dict(_read(content))


def _read(content: bytes) -> list[tuple[str, Array]]:
    file = io.BytesIO(content)
    return [(str(name), np.load(file)) for name in np.load(file)]
