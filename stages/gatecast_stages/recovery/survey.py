"""Statistics of each channel of each activation, on the samples that the search may see."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from gatecast_stages.calibration.ranges import HUGE
from gatecast_stages.graph import Editor, Graph, Probe
from gatecast_stages.runner import Array

_READINGS: Final = ("min", "max", "mean", "mean-square")

Observe = Callable[[Sequence[Probe]], Iterator[list[Array]]]
"""Runs the instrumented model, and gives the probes' values for each sample."""


@dataclass(frozen=True)
class Channels:
    """The last axis of each array is the channel."""

    lows: Array
    """One row per sample."""
    highs: Array
    mean: Array
    mean_square: Array

    @property
    def variance(self) -> Array:
        variance: Array = np.maximum(self.mean_square - self.mean**2, 0)
        return variance

    def divided(self, scales: Array) -> "Channels":
        return Channels(
            self.lows / scales,
            self.highs / scales,
            self.mean / scales,
            self.mean_square / scales**2,
        )


def channel_count(graph: Graph, name: str, axis: int) -> int | None:
    shape = graph.tensors[name].shape
    return shape[axis] if shape and len(shape) in (2, 4) else None


def survey(editor: Editor, observe: Observe) -> dict[str, Channels]:
    graph = editor.graph
    names = [name for name in graph.activations if channel_count(graph, name, editor.channel_axis)]
    probes = [Probe(name, reads, per_channel=True) for name in names for reads in _READINGS]
    columns = iter(map(np.array, zip(*observe(probes), strict=True))) if probes else iter(())
    found = {}
    for name in names:
        lows, highs, means, squares = (next(columns) for _ in _READINGS)
        if max(-lows.min(), highs.max()) < HUGE and np.isfinite(squares).all():
            found[name] = Channels(
                lows, highs, means.mean(0, np.float64), squares.mean(0, np.float64)
            )
    return found
