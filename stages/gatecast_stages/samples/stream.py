"""A set of samples that can be read again and again."""

import heapq
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.runner import Array
from gatecast_stages.samples.arrays import LABELS, open_arrays
from gatecast_stages.samples.feed import Feed
from gatecast_stages.samples.images import ImageReader
from gatecast_stages.samples.listing import Listing, list_data

GENERATED_SAMPLES = 16


@dataclass(frozen=True)
class Entry:
    load: Callable[[], list[Array]]
    """Decodes the sample into one array per input. Safe to call from any thread."""
    rank: Callable[[], int] = int
    """A hash that shuffles the samples the same way, in whatever order they are listed."""
    label: int | None = None


class Samples:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._names = [spec.name for spec in feed.inputs]

    @cached_property
    def _listing(self) -> Listing | None:
        return list_data(self._feed.path, self._feed.labelled) if self._feed.path else None

    def __len__(self) -> int:
        if not self._listing or not self._feed.path:
            return GENERATED_SAMPLES
        if self._listing.kind == "images":
            return len(self._listing.rows)
        with open_arrays(self._feed.path, self._names) as arrays:
            return arrays[self._names[0]].shape[0]

    def __iter__(self) -> Iterator[Entry]:
        if not self._listing or not self._feed.path:
            yield from (Entry(partial(self._generate, n)) for n in range(GENERATED_SAMPLES))
        elif self._listing.kind == "images":
            reader = ImageReader(self._feed.inputs, self._feed.image)
            for row in self._listing.rows:
                load = partial(self._picture, reader, row.path)
                yield Entry(load, partial(_hash_of_start, row.path), row.label)
        else:
            with open_arrays(self._feed.path, self._names) as arrays:
                for rows in zip(*arrays.values(), strict=True):
                    named = dict(zip(arrays, rows, strict=True))
                    inputs = [named.pop(name) for name in self._names]
                    label = int(named[LABELS].item()) if named and self._feed.labelled else None
                    yield Entry(
                        partial(self._fit, inputs),
                        partial(zlib.crc32, inputs[0].ravel().data),
                        label,
                    )

    def held_aside(self, limit: int) -> list[Entry]:
        """Samples for the gate. Nothing is ever fitted or searched on them."""
        return self._lowest(2 * limit)[::2]

    def for_search(self, limit: int) -> list[Entry]:
        """Samples that the gate never sees, unless there is only one."""
        lowest = self._lowest(2 * limit)
        return lowest[1::2] or lowest

    def sized(self, dims: dict[str, int]) -> Entry:
        """The first sample, cut or repeated along its free dimensions to the given sizes."""

        def load() -> list[Array]:
            arrays = next(iter(self)).load()
            for index, spec in enumerate(self._feed.inputs):
                for axis, dim in enumerate(spec.shape):
                    if isinstance(dim, str) and dim in dims:
                        arrays[index] = arrays[index].take(range(dims[dim]), axis, mode="wrap")
            return arrays

        return Entry(load)

    def _lowest(self, count: int) -> list[Entry]:
        return heapq.nsmallest(count, self, key=lambda entry: entry.rank())

    def _picture(self, reader: ImageReader, path: str) -> list[Array]:
        return self._fit([reader.read(path)])

    def _fit(self, arrays: Sequence[Array]) -> list[Array]:
        return [self._fit_one(a, spec) for a, spec in zip(arrays, self._feed.inputs, strict=True)]

    def _fit_one(self, sample: Array, spec: TensorSpec) -> Array:
        array = sample
        if array.ndim == len(spec.shape) - 1:
            batch = spec.shape[0]
            array = np.broadcast_to(array, (batch if isinstance(batch, int) else 1, *array.shape))
        fixed = ((d, n) for d, n in zip(spec.shape, array.shape, strict=False))
        if array.ndim != len(spec.shape) or any(d != n for d, n in fixed if isinstance(d, int)):
            raise InputError(
                f"{self._feed.path} has a sample of shape {list(sample.shape)}, which does not "
                f"fit the input {spec}. The first axis of an array counts samples"
            )
        converted = np.require(array, spec.dtype, ["C", "W"])
        if converted.dtype.kind != "f" and not np.array_equal(converted, array):
            raise InputError(f"{self._feed.path} has values that do not fit the input {spec}")
        if array.dtype.kind == "f" and not np.isfinite(converted).all():
            raise InputError(f"{self._feed.path} has NaN or infinity for the input {spec.name}")
        return converted

    def _generate(self, seed: int) -> list[Array]:
        random = np.random.default_rng(seed)
        return [_generated(random, spec, self._feed.dims) for spec in self._feed.inputs]


def _hash_of_start(path: str) -> int:
    with open(path, "rb") as file:
        return zlib.crc32(file.read(1 << 16))


def _generated(random: np.random.Generator, spec: TensorSpec, dims: dict[str, int]) -> Array:
    shape = [dim if isinstance(dim, int) else dims[dim] for dim in spec.shape]
    dtype = np.dtype(spec.dtype)
    if "mask" in spec.name.lower():
        return np.ones(shape, dtype)
    if dtype.kind == "f":
        return np.asarray(random.standard_normal(shape), dtype)
    if dtype in (np.uint8, np.int8):
        return np.asarray(random.integers(0, 256, shape)).astype(dtype)
    return np.asarray(random.integers(0, 2, shape), dtype)  # Valid as an index into any table.
