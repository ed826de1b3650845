"""A set of samples that can be read again and again."""

import heapq
import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.errors import InputError, reading
from gatecast_stages.messages.feed import Feed
from gatecast_stages.runner import Array
from gatecast_stages.samples import prepared
from gatecast_stages.samples.arrays import LABELS, STREAM, open_arrays
from gatecast_stages.samples.fitting import fit_frame
from gatecast_stages.samples.images import ImageReader
from gatecast_stages.samples.limits import check_tensor
from gatecast_stages.samples.listing import Listing, list_data

GENERATED_SAMPLES = 16
FRAMES_PER_SAMPLE = 10
"""Neighbouring frames are much alike, and errors take time to pile up, so more are compared."""
_FEW_STREAMS = 4


@dataclass(frozen=True)
class Entry:
    load: Callable[[], list[Array]]
    """Decodes the sample into one array per input. Safe to call from any thread."""
    rank: Callable[[], int] = int
    """A hash that shuffles the samples the same way, in whatever order they are listed."""
    label: int | None = None
    stream: object = None
    """What tells its stream of frames from the one before."""
    follows: bool = False
    """Whether it is the frame after the last entry, and so takes the state that this left."""
    name: str = ""
    """Where a person finds it in the data, if that is known."""


class Samples:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._names = [spec.name for spec in feed.data_inputs]
        self._optional = [*feed.state_names, STREAM] if feed.streams else []

    @cached_property
    def _listing(self) -> Listing:
        assert self._feed.path
        listing = list_data(self._feed.path, self._feed.labelled)
        if listing.kind not in ("images", "arrays"):
            raise InputError(
                f"{self._feed.path} holds {listing.kind}, which only a config can turn into "
                "inputs. Give pictures, or an .npy or .npz file"
            )
        return listing

    def __len__(self) -> int:
        if not (path := self._feed.path):
            return GENERATED_SAMPLES
        if self._feed.prepared:
            return len(prepared.places(path))
        if self._listing.kind == "images":
            return len(self._listing.rows)
        with open_arrays(path, self._names, optional=self._optional) as arrays:
            return arrays[self._names[0]].shape[0]

    def __iter__(self) -> Iterator[Entry]:
        if not self._feed.streams:
            return self._entries()
        streams = groupby(self._entries(), lambda entry: entry.stream)
        return (
            replace(entry, follows=place > 0)
            for _, frames in streams
            for place, entry in enumerate(frames)
        )

    def _entries(self) -> Iterator[Entry]:
        if not (path := self._feed.path):
            yield from (Entry(partial(self._generate, n)) for n in range(GENERATED_SAMPLES))
        elif self._feed.prepared:
            for place in prepared.places(path):
                load = partial(prepared.read, path, place, len(self._feed.inputs))
                yield Entry(
                    load, partial(int, place.checksum), self._index(place.label), place.stream
                )
        elif self._listing.kind == "images":
            reader = ImageReader(self._feed.data_inputs, self._feed.image)
            for row in self._listing.rows:
                load = partial(self._picture, reader, row.path)
                rank, folder = partial(_hash_of_start, row.path), os.path.dirname(row.path)
                name = os.path.join(os.path.basename(folder), os.path.basename(row.path))
                yield Entry(load, rank, self._index(row.label), folder, name=name)
        else:
            yield from self._arrays(path)

    def judged(self, limit: int | None, among: int | None = None) -> Iterator[Entry]:
        """The samples that a gate compares on: all, or up to `limit` of those held aside."""
        yield from self if limit is None else self.held_aside(limit, among)

    def held_aside(self, limit: int, among: int | None = None) -> list[Entry]:
        """Samples for the gate. Nothing is ever fitted or searched on them."""
        return self._frames(0, limit) if self._feed.streams else self._lowest(2 * limit, among)[::2]

    def for_search(self, limit: int) -> list[Entry]:
        """Samples that the gate never sees, unless there is only one. Each stands alone."""
        if self._feed.streams:
            frames = (replace(e, follows=False) for stream in self._half(1) for e in stream)
            return heapq.nsmallest(limit, frames, key=lambda entry: entry.rank())
        lowest = self._lowest(2 * limit)
        return lowest[1::2] or lowest

    def frames_for_search(self, limit: int) -> list[Entry]:
        """Consecutive frames that the gate never sees."""
        return self._frames(1, limit)

    def sized(self, dims: dict[str, int]) -> Entry:
        """A typical sample, cut or repeated along its free dimensions to the given sizes."""

        def load() -> list[Array]:
            arrays = next(islice(self, self._feed.survey.example, None)).load()
            for index, spec in enumerate(self._feed.inputs):
                own = zip(spec.shape_at(dims), arrays[index].shape, strict=True)
                shape = [dim if isinstance(dim, int) else size for dim, size in own]
                check_tensor(f'the input "{spec.name}"', shape, spec.dtype)
                for axis, size in enumerate(shape):
                    if size != arrays[index].shape[axis]:
                        arrays[index] = arrays[index].take(range(size), axis, mode="wrap")
            return arrays

        return Entry(load)

    def _frames(self, half: int, limit: int) -> list[Entry]:
        """Takes the starts of a few streams, since only a long run shows what piles up."""
        streams, left = self._half(half), limit * FRAMES_PER_SAMPLE
        frames: list[Entry] = []
        for done, stream in enumerate(streams):
            sharing = max(1, min(_FEW_STREAMS, len(streams)) - done)
            frames += stream[: (left - len(frames)) // sharing]
        return frames

    def _half(self, half: int) -> list[list[Entry]]:
        """Gives every second stream. A single one is cut in two, and the gate has its start."""
        streams = [list(frames) for _, frames in groupby(self, lambda entry: entry.stream)]
        if len(streams) > 1:
            return sorted(streams, key=lambda frames: frames[len(frames) // 2].rank())[half::2]
        middle = len(streams[0]) // 2
        first, *rest = (streams[0][middle:] if half else streams[0][:middle]) or streams[0]
        return [[replace(first, follows=False), *rest]]

    def _lowest(self, count: int, among: int | None = None) -> list[Entry]:
        return heapq.nsmallest(count, islice(self, among), key=lambda entry: entry.rank())

    def _arrays(self, path: Path) -> Iterator[Entry]:
        with open_arrays(path, self._names, self._feed.labelled, self._optional) as arrays:
            held = [spec for spec in self._feed.inputs if spec.name in arrays]
            for number, rows in enumerate(zip(*arrays.values(), strict=True)):
                named = dict(zip(arrays, rows, strict=True))
                inputs = [named.pop(spec.name) for spec in held]
                stream = named.pop(STREAM).tobytes() if STREAM in named else None
                yield Entry(
                    partial(fit_frame, inputs, held, self._feed.inputs, path),
                    partial(zlib.crc32, inputs[0].ravel().data),
                    _class_of(named[LABELS], path) if named else None,
                    stream,
                    name=f"{path.name}[{number}]",
                )

    def _index(self, label: str | None) -> int | None:
        if label is None:
            return None
        return self._feed.classes.get(label, int(label) if label.isdecimal() else None)

    def _picture(self, reader: ImageReader, path: str) -> list[Array]:
        return fit_frame([reader.read(path)], self._feed.data_inputs, self._feed.inputs, path)

    def _generate(self, seed: int) -> list[Array]:
        random = np.random.default_rng(seed)
        arrays = [_generated(random, spec, self._feed) for spec in self._feed.inputs]
        for place in self._feed.state.values():
            arrays[place][...] = 0
        return arrays


def _class_of(label: Array, path: Path) -> int:
    """A class index, or a one-hot row."""
    if label.ndim == 1 and label.size > 1 and label.sum() == label.max() == 1:
        return int(label.argmax())
    if label.size != 1 or not 0 <= label.item() < 2**31 or label.item() % 1:
        raise InputError(f"the labels in {path} must hold one class index for each sample")
    return int(label.item())


def _hash_of_start(path: str) -> int:
    with reading(path), open(path, "rb") as file:
        return zlib.crc32(file.read(1 << 16))


def _generated(random: np.random.Generator, spec: TensorSpec, feed: Feed) -> Array:
    shape = list(map(int, spec.shape_at(feed.dims)))
    check_tensor(f'the input "{spec.name}"', shape, spec.dtype)
    dtype = np.dtype(spec.dtype)
    if spec.name in feed.survey.constants:
        return np.full(shape, feed.survey.constants[spec.name], dtype)
    if "mask" in spec.name.lower():
        mask = np.ones(shape, dtype)
        if len(shape) == 2 and random.integers(2):  # A model that has lost its mask must differ.
            mask[:, shape[1] - shape[1] // 4 :] = 0
        return mask
    if dtype.kind == "f":
        return np.asarray(random.standard_normal(shape), dtype)
    if dtype in (np.uint8, np.int8):
        return np.asarray(random.integers(0, 256, shape)).astype(dtype)
    return np.asarray(random.integers(0, 2, shape), dtype)  # Valid as an index into any table.
