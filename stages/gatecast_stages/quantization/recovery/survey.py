"""Statistics of each channel of each activation, on the samples that the search may see."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Final, Protocol, TypeVar

import numpy as np

from gatecast_stages.calibration.ranges import HUGE
from gatecast_stages.graph import Editor, Layer, Probe
from gatecast_stages.quantization.activations import channel_count
from gatecast_stages.quantization.recovery.gradients import Backward
from gatecast_stages.runner import Array

_EXTREMES: Final = ("min", "max")

_PIXEL_SAMPLES = 32
_VALUES_PER_SAMPLE = 3072
_GRADIENT_SAMPLES = 12
_SMALL = 20_000
"""A larger tensor has pixels enough for the moments of those few samples to do."""

Studied = TypeVar("Studied")


class Observe(Protocol):
    def __call__(
        self, probes: Sequence[Probe], part: slice, study: Callable[[int, list[Array]], Studied], /
    ) -> Iterable[Studied]:
        """Runs this part of the samples. `study` gets each one's number and the probes' values."""


@dataclass(frozen=True)
class _Sample:
    """What is kept of one sample, by tensor."""

    readings: dict[str, Array]
    pixels: dict[str, Array]
    counts: dict[str, int]
    moments: dict[str, Array]
    power: dict[str, Array]


@dataclass(frozen=True)
class Channels:
    """What the samples showed of one tensor. The last axis of each array is the channel."""

    lows: Array
    """One row per sample."""
    highs: Array
    pixels: Array
    """One row for each of some pixels, drawn at random."""
    mean: Array
    mean_square: Array
    importance: Array
    """The outputs' relative squared error from noise of variance 1."""
    stake: Array
    """The same, were the channel never clamped. One that seldom fires matters when it does."""
    count: int = 0
    """The values in the whole tensor."""

    @property
    def variance(self) -> Array:
        variance: Array = np.maximum(self.mean_square - self.mean**2, 0)
        return variance

    @property
    def extent(self) -> tuple[float, float]:
        return min(float(self.lows.min()), 0), max(float(self.highs.max()), 0)

    def divided(self, scales: Array) -> "Channels":
        return Channels(
            self.lows / scales,
            self.highs / scales,
            self.pixels / scales,
            self.mean / scales,
            self.mean_square / scales**2,
            self.importance * scales**2,
            self.stake * scales**2,
        )


def survey(editor: Editor, layers: Mapping[str, Layer], observe: Observe) -> dict[str, Channels]:
    """Gather each channel's extremes in one pass. The first samples give the rest too."""
    graph, axis = editor.graph, editor.channel_axis
    names = [name for name in graph.activations if channel_count(graph, name, axis)]
    extremes = [Probe(name, reads, per_channel=True) for name in names for reads in _EXTREMES]
    windows = {op.name: window for op in graph.ops if (window := editor.window(op))}
    backward = Backward(graph, layers, windows)

    def study(number: int, arrays: list[Array]) -> _Sample:
        readings = {name: np.array(arrays[2 * n : 2 * n + 2]) for n, name in enumerate(names)}
        whole = zip(names, arrays[len(extremes) :], strict=False)
        values = {name: np.moveaxis(a, axis, -1) for name, a in whole if _is_usable(readings[name])}
        pixels = {name: value[_drawn_places(value.shape, number)] for name, value in values.items()}
        counts = {name: value.size for name, value in values.items()}
        if number >= _GRADIENT_SAMPLES:
            values = {name: value for name, value in values.items() if value.size < _SMALL}
        values = {name: np.ascontiguousarray(value) for name, value in values.items()}
        with np.errstate(all="ignore"):  # A gradient may overflow.
            power = backward.power(values, number) if number < _GRADIENT_SAMPLES else {}
            moments = {name: _moments(value) for name, value in values.items()}
        return _Sample(readings, pixels, counts, moments, power)

    with_values = [*extremes, *(Probe(name, "values") for name in names)]
    first = list(observe(with_values, slice(_PIXEL_SAMPLES), study))
    samples = [*first, *observe(extremes, slice(_PIXEL_SAMPLES, None), study)]
    found = {}
    for name in names:
        if _is_usable(readings := np.stack([one.readings.pop(name) for one in samples], axis=1)):
            lows, highs = readings
            moments = [one.moments[name] for one in first if name in one.moments]
            mean, square = np.stack(moments).mean(0, np.float64)
            pixels = np.concatenate([one.pixels.pop(name) for one in first])
            power = np.nan_to_num([one.power[name] for one in first if one.power])
            importance, stake = power.mean(0, np.float64)
            if np.isfinite(square).all():
                count = first[0].counts[name]
                found[name] = Channels(lows, highs, pixels, mean, square, importance, stake, count)
    return found


def _moments(value: Array) -> Array:
    """Gives each channel's mean and mean square, which the runtimes are slower to reduce."""
    rows = value.reshape(-1, value.shape[-1])
    sums = np.ones(len(rows), rows.dtype) @ rows, np.einsum("pc,pc->c", rows, rows)
    return np.asarray(np.array(sums) / len(rows))


def _is_usable(readings: Array) -> bool:
    """Whether a tensor is finite and not empty. An infinity would spoil earlier gradients."""
    return bool(np.abs(readings).max() < HUGE)


@lru_cache(256)
def _drawn_places(shape: tuple[int, ...], seed: int) -> tuple[Array, ...]:
    random, (*places, channels) = np.random.default_rng(seed), shape
    count = min(math.prod(places), max(2, _VALUES_PER_SAMPLE // channels))
    return tuple(random.integers(size, size=count) for size in places)
