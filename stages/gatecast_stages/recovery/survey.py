"""Statistics of each channel of each activation, on the samples that the search may see."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from gatecast_stages.calibration.ranges import HUGE
from gatecast_stages.graph import Editor, Graph, Layer, Probe
from gatecast_stages.parallel import map_in_threads
from gatecast_stages.recovery.gradients import Backward
from gatecast_stages.runner import Array

_READINGS: Final = ("min", "max", "mean", "mean-square")

_PIXEL_SAMPLES = 32
_VALUES_PER_SAMPLE = 3072
_GRADIENT_SAMPLES = 12

Observe = Callable[[Sequence[Probe], int | None], Iterator[list[Array]]]
"""Runs the instrumented model, and gives the probes' values for each of so many samples."""


@dataclass(frozen=True)
class Channels:
    """The last axis of each array is the channel."""

    lows: Array
    """One row per sample."""
    highs: Array
    pixels: Array
    """One row for each of some pixels, drawn at random."""
    mean: Array
    mean_square: Array
    importance: Array
    """The outputs' relative squared error from noise of variance 1."""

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
        )


def channel_count(graph: Graph, name: str, axis: int) -> int | None:
    shape = graph.tensors[name].shape
    return shape[axis] if shape and len(shape) in (2, 4) else None


def survey(editor: Editor, layers: Mapping[str, Layer], observe: Observe) -> dict[str, Channels]:
    graph, axis = editor.graph, editor.channel_axis
    readings = _usable_readings(graph, axis, observe)
    if not (names := list(readings)):
        return {}
    whole = observe([Probe(name, "values") for name in names], _PIXEL_SAMPLES)
    windows = {op.name: window for op in graph.ops if (window := editor.window(op))}
    backward = Backward(graph, layers, windows)

    def study(numbered: tuple[int, list[Array]]) -> tuple[list[Array], dict[str, Array]]:
        seed, tensors = numbered[0], [np.moveaxis(tensor, axis, -1) for tensor in numbered[1]]
        values = zip(names, map(np.ascontiguousarray, tensors), strict=True)
        with np.errstate(all="ignore"):  # A gradient may overflow.
            power = backward.power(dict(values), seed) if seed < _GRADIENT_SAMPLES else {}
        return [_some_pixels(tensor, seed) for tensor in tensors], power

    drawn, powers = zip(*map_in_threads(study, enumerate(whole)), strict=True)
    found = {}
    for name, pixels in zip(names, zip(*drawn, strict=True), strict=True):
        lows, highs, means, squares = readings[name]
        moments = (means.mean(0, np.float64), squares.mean(0, np.float64))
        power = np.nan_to_num([one[name] for one in powers if one]).mean(0, np.float64)
        found[name] = Channels(lows, highs, np.concatenate(pixels), *moments, power)
    return found


def _usable_readings(graph: Graph, axis: int, observe: Observe) -> dict[str, list[Array]]:
    """An infinity would spoil every gradient before it. An empty tensor's extremes are infinite."""
    names = [name for name in graph.activations if channel_count(graph, name, axis)]
    probes = [Probe(name, reads, per_channel=True) for name in names for reads in _READINGS]
    columns = map(np.array, zip(*observe(probes, None) if probes else (), strict=True))
    readings = {name: [next(columns) for _ in _READINGS] for name in names}
    return {
        name: [lows, highs, means, squares]
        for name, (lows, highs, means, squares) in readings.items()
        if np.abs([lows, highs]).max() < HUGE and np.isfinite(squares).all()
    }


def _some_pixels(by_pixel: Array, seed: int) -> Array:
    random = np.random.default_rng(seed)
    *places, channels = by_pixel.shape
    count = min(math.prod(places), max(2, _VALUES_PER_SAMPLE // channels))
    return by_pixel[tuple(random.integers(size, size=count) for size in places)]
