"""Chooses the steps between integers, and rounds arrays to them."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from gatecast_stages.quantization.weights import round_kernels
from gatecast_stages.runner import Array


@dataclass(frozen=True)
class Grid:
    """The integers that stand for real numbers, each for `(integer - zero) * step`."""

    step: Array
    zero: Array
    axis: int | None = None
    """Where each channel has a step of its own."""

    @classmethod
    def spanning(cls, low: float, high: float, unsigned: DTypeLike) -> Self:
        low, high = min(low, 0), max(high, 0)
        step = usable(np.float32((high - low) / np.iinfo(np.dtype(unsigned).name).max))
        return cls(step, np.asarray(np.rint(-low / step), unsigned))

    @property
    def key(self) -> Hashable:
        return self.step.tobytes(), self.step.ndim, self.zero.tobytes(), self.zero.dtype

    def integers(self, array: Array, is_kernel: bool = False) -> Array:
        """Round an array to the grid. It can be gigabytes, so one float copy is worked in."""
        shape = [-1 if axis == self.axis else 1 for axis in range(array.ndim)]
        levels = np.asarray(array / self.step.reshape(shape))
        levels = round_kernels(levels) if is_kernel else np.rint(levels, out=levels)
        if self.zero.dtype.kind == "u":
            np.add(levels, self.zero, out=levels).clip(0, np.iinfo(self.zero.dtype).max, out=levels)
        return np.asarray(levels, self.zero.dtype)


def symmetric_steps(weights: Array, over: int | tuple[int, ...] | None, levels: int) -> Array:
    """The steps that take the peak of the weights along the axes `over` to `levels`."""
    return np.asarray(np.maximum(weights.max(over), -weights.min(over)) / np.float32(levels))


def symmetric_int8(
    weights: Array, over: int | tuple[int, ...] | None, levels: int
) -> tuple[Array, Array]:
    """The integers, and their steps without the axes `over`."""
    steps = usable(symmetric_steps(weights, over, levels))
    exact = weights / (steps if over is None else np.expand_dims(steps, over))
    return np.rint(exact, out=exact).astype(np.int8, order="C"), steps


def usable(step: Array | np.float32) -> Array:
    """Replace each vanishing step with 1, since any step serves for zeros."""
    return np.asarray(np.where(step < 1e-18, 1, step), np.float32)
