"""Weights as integers, with a step and a zero for each block of a layer's inputs."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gatecast_stages.runner import Array

Bits = Literal[4, 8]

SMALLEST_BLOCK = 32
_SPANS = np.linspace(1.06, 0.7, 13, dtype=np.float32)
"""The shares of a block's range that its 16 levels are tried over."""
_CACHED_VALUES = 1 << 16
_LEAST_STEP = 1e-30
_MOST_PADDING = 1 / 8


def block_size(inputs: int, bits: Bits) -> int:
    """Blocks of 128 run a fifth faster than those of 64, but lose too much at 4 bits."""
    larger = (size for size in (128, 64) if bits == 8 and -inputs % size <= _MOST_PADDING * inputs)
    return next(larger, SMALLEST_BLOCK)


def stored_bytes(shape: tuple[int, int], bits: Bits) -> float:
    """What a matrix takes in the file, with its steps and zeros."""
    block = block_size(shape[0], bits)
    return -(-shape[0] // block) * shape[1] * (block * bits / 8 + 4 + (0.5 if bits == 4 else 0))


@dataclass(frozen=True)
class Grid:
    """Each level stands for `(level - zero) * step`. Both are by block and output."""

    bits: Bits
    block: int
    steps: Array
    zeros: Array

    def levels(self, weights: Array, blocks: Array | int) -> Array:
        """The levels nearest to rows of weights that lie in these blocks, as floats."""
        levels = np.rint(weights / self.steps[blocks])
        levels += self.zeros[blocks]
        return np.asarray(levels.clip(0, 2**self.bits - 1, out=levels))

    def weights(self, levels: Array, blocks: Array | int) -> Array:
        return np.asarray((levels - self.zeros[blocks]) * self.steps[blocks])


@dataclass(frozen=True)
class Rounded:
    grid: Grid
    levels: Array
    """As uint8, by input and output."""

    def weights(self) -> Array:
        restored = np.empty(self.levels.shape, np.float32)
        for number, rows in enumerate(runs(len(restored), self.grid.block)):
            restored[rows] = self.grid.weights(self.levels[rows], number)
        return restored


def nearest(weights: Array, bits: Bits) -> Rounded:
    """Rounds each weight on its own, which needs no data."""
    grid, levels = fitted_grid(weights, bits), np.empty(weights.shape, np.uint8)
    for number, rows in enumerate(runs(len(weights), grid.block)):
        levels[rows] = grid.levels(weights[rows], number)
    return Rounded(grid, levels)


def fitted_grid(weights: Array, bits: Bits, importance: Array | None = None) -> Grid:
    """The grid with the least squared error, in which each input counts by its `importance`."""
    (inputs, outputs), block = weights.shape, block_size(len(weights), bits)
    importance = np.ones(inputs, np.float32) if importance is None else importance
    steps, zeros = np.empty((2, -(-inputs // block), outputs), np.float32)
    for number, rows in enumerate(runs(inputs, block)):
        for columns in runs(outputs, _CACHED_VALUES // block):
            part = np.ascontiguousarray(weights[rows, columns])
            fitted = _searched(part, importance[rows]) if bits == 4 else _symmetric(part)
            steps[number, columns], zeros[number, columns] = fitted
    return Grid(bits, block, steps, zeros)


def runs(count: int, size: int) -> list[slice]:
    """Cuts so many places into runs of this size."""
    return [slice(start, start + size) for start in range(0, count, size)]


def _symmetric(block: Array) -> tuple[Array, Array]:
    """Eight bits gain nothing from a search. Their zero is 128, which need not be stored."""
    steps = np.maximum(np.abs(block).max(axis=0) / 127, _LEAST_STEP)
    return steps, np.full_like(steps, 128)


def _searched(block: Array, importance: Array) -> tuple[Array, Array]:
    low, high = np.minimum(block.min(axis=0), 0), np.maximum(block.max(axis=0), 0)
    steps = np.outer(_SPANS, np.maximum((high - low) / 15, _LEAST_STEP))
    zeros = np.rint(7.5 - (high + low) / 2 / steps).clip(0, 15)
    errors = np.empty_like(steps)
    for step, zero, error in zip(steps, zeros, errors, strict=True):
        exact = block / step
        missed = np.rint(exact)
        np.minimum(np.maximum(missed, -zero, out=missed), 15 - zero, out=missed)
        missed -= exact
        error[:] = importance @ np.square(missed, out=missed) * np.square(step / steps[0])
    best = errors.argmin(axis=0), np.arange(block.shape[1])
    return steps[best], zeros[best]
