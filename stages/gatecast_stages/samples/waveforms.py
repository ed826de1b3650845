"""Turns WAV files into the inputs of a model that takes a waveform."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.io import wavfile

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.messages.feed import Feed
from gatecast_stages.options.samples import WaveformOptions
from gatecast_stages.runner import Array
from gatecast_stages.samples import prepared
from gatecast_stages.samples.fitting import fit_frame
from gatecast_stages.samples.listing import list_data
from gatecast_stages.stage import Job

_MOST_CHANNELS = 8
_RATE, _LENGTH = re.compile(r"(\b|_)(sr|fs)\b|rate", re.I), re.compile("len", re.I)
_OTHER_WAYS = "Name a `data.processor`, or give an .npz file or python:file.py:function"


def read_wav(path: str, rate: int) -> Array:
    """Gives a column for each channel, between -1 and 1, at the given rate."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as for a chunk of tags.
            own_rate, data = wavfile.read(path)
    except Exception as error:  # SciPy reports a damaged file in many ways.
        raise InputError(f"{path} is not a readable WAV file: {error}") from None
    if not (data.size and own_rate):
        raise InputError(f"{path} holds no sound")
    sound: Array = data.astype(np.float32).reshape(len(data), -1)
    if data.dtype.kind != "f":
        sound = sound / 2 ** (8 * data.dtype.itemsize - 1) - (data.dtype.kind == "u")
    if own_rate == rate:
        return sound
    from scipy.signal import resample_poly  # It takes a second to import.

    return np.asarray(resample_poly(sound, rate, own_rate), np.float32)


@dataclass(frozen=True)
class _Layout:
    """Where an input has its time and its channels."""

    spec: TensorSpec
    time: int
    channels: int | None

    @classmethod
    def of(cls, spec: TensorSpec) -> Self:
        axes = list(enumerate(spec.shape))[len(spec.shape) > 1 :]
        long = [a for a, dim in axes if isinstance(dim, int) and dim > _MOST_CHANNELS]
        free = [a for a, dim in axes if isinstance(dim, str)]
        few = [a for a, dim in axes if dim != 1 and a not in (*long, *free)]
        if len(spec.shape) == 2 and spec.shape[1] == 1 and spec.shape[0] != 1:
            return cls(spec, 0, None)
        if len(long + free) != 1 or few[1:]:
            raise InputError(
                f"the input {spec} is no waveform, which has one long axis. If it is one, fix its "
                f"other axes under `inputs`. Otherwise it takes features. {_OTHER_WAYS}"
            )
        return cls(spec, (long + free)[0], few[0] if few else None)

    def arranged(self, sound: Array, path: str) -> Array:
        """Mixes the channels for a model that takes one, and copies one for a model of several."""
        wanted = 1 if self.channels is None else int(self.spec.shape[self.channels])
        if wanted > 1 and sound.shape[1] not in (1, wanted):
            raise InputError(f"{path} has {sound.shape[1]} channels, but the model takes {wanted}")
        if sound.shape[1] != wanted:
            sound = sound.mean(axis=1, keepdims=True).repeat(wanted, axis=1)
        shape = [1] * len(self.spec.shape)
        shape[self.time] = len(sound)
        if self.channels is None:
            return sound.reshape(shape)
        shape[self.channels] = wanted
        return (sound if self.time < self.channels else sound.T).reshape(shape)


def run(job: Job[WaveformOptions]) -> None:
    options, feed = job.options, job.feed
    assert feed and feed.path
    sound, *others = sorted(feed.data_inputs, key=_is_one_number)
    layout, rows = _Layout.of(sound), list_data(feed.path, feed.labelled).rows
    length = _frame_length(layout, options, feed)
    for spec in others:
        if not (_is_one_number(spec) and (_RATE.search(spec.name) or _LENGTH.search(spec.name))):
            raise InputError(
                f"a WAV file gives {sound.name}, but the model also takes {spec}. If that is its "
                f"state, add `state: {{OUTPUT: {spec.name}}}`. Otherwise: {_OTHER_WAYS}"
            )

    def samples() -> Iterator[prepared.Sample]:
        for done, row in enumerate(rows, 1):
            whole = _scaled(read_wav(row.path, options.rate), sound.dtype, options.scale)
            size = length or len(whole)
            starts = range(0, max(len(whole) - size, 0) + 1, options.hop or size)
            # A label is that of the whole file, which counts once.
            for start in starts if feed.streams or row.label is None else starts[:1]:
                frame = whole[start : start + size]
                padded = layout.arranged(np.pad(frame, ((0, size - len(frame)), (0, 0))), row.path)
                arrays = [padded if sound.dtype.startswith("float") else np.rint(padded)]
                for spec in others:
                    value = options.rate if _RATE.search(spec.name) else len(frame)
                    arrays.append(np.full([1] * len(spec.shape), value))
                inputs = fit_frame(arrays, [sound, *others], feed.inputs, row.path)
                yield prepared.Sample(inputs, row.label, done)
            job.progress(done, len(rows))

    prepared.write(job.destination.parent, samples())


def _is_one_number(spec: TensorSpec) -> bool:
    """Whether an input holds one number for each row of the batch, such as a rate or a length."""
    return set(spec.shape) <= {1} or (len(spec.shape) == 1 and spec.dtype in ("int32", "int64"))


def _frame_length(layout: _Layout, options: WaveformOptions, feed: Feed) -> int | None:
    own = layout.spec.shape[layout.time]
    if isinstance(own, int) and options.frame not in (None, own):
        raise InputError(f"data.audio.frame is {options.frame}, but the input is {layout.spec}")
    length = own if isinstance(own, int) else options.frame
    if not length and (feed.streams or options.hop):
        raise InputError(
            f"the input {layout.spec} does not say how long a frame is. Set `data.audio.frame` to "
            "the number of samples that your application gives it in one call"
        )
    return length


def _scaled(sound: Array, dtype: str, scale: float | None) -> Array:
    if dtype.startswith("float"):
        return sound * (scale or 1)
    limits = np.iinfo(dtype)
    if not scale and dtype != "int16":
        raise InputError(f"the model takes sound as {dtype}. Set `data.audio.scale` to its range")
    return (sound * (scale or -limits.min)).clip(limits.min, limits.max)
