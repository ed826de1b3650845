"""What calibration keeps: integers and extremes only, so that order can never matter."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from gatecast_stages.runner import Array

FILENAME = "statistics.npz"

_EXPONENTS = 280
_LOWEST_EXPONENT = -150
_MANTISSA_BITS = 24

_BIN_SHIFT = 18
"""A bin is a float's sign, exponent and first five mantissa bits: at most 3% of its value wide."""
BINS = 1 << (32 - _BIN_SHIFT)

Binned = tuple[Array, int]
"""The bin of each value that was looked at, and for how many values each of them stands."""


@dataclass
class Statistics:
    """What the samples showed. Axis 0 is the tensor, and an axis of 2 is lowest then highest."""

    names: Array
    samples: int
    extremes: Array
    mantissa_sums: Array
    """The exact sum of each sample's extremes, as one integer for each power of two."""
    histograms: Array
    """Counts of values in `BINS` bins, or no columns if they were not asked for."""

    @classmethod
    def empty(cls, names: Sequence[str], histograms: bool) -> Self:
        return cls(
            names=np.array(names, str),
            samples=0,
            extremes=np.tile(np.array([np.inf, -np.inf], np.float32), (len(names), 1)),
            mantissa_sums=np.zeros((len(names), 2, _EXPONENTS), np.int64),
            histograms=np.zeros((len(names), BINS if histograms else 0), np.int64),
        )

    def add(self, extremes: Array, binned: Sequence[Binned | None] = ()) -> None:
        """Take in one sample."""
        self.samples += 1
        np.minimum(self.extremes[:, 0], extremes[:, 0], out=self.extremes[:, 0])
        np.maximum(self.extremes[:, 1], extremes[:, 1], out=self.extremes[:, 1])
        mantissas, exponents = np.frexp(np.where(np.isfinite(extremes), extremes, 0))
        tensors, sides = np.indices(extremes.shape)
        whole = np.ldexp(mantissas, _MANTISSA_BITS).astype(np.int64)
        self.mantissa_sums[tensors, sides, exponents - _LOWEST_EXPONENT] += whole
        for counts, found in zip(self.histograms, binned, strict=False):
            if found:
                np.add.at(counts, *found)

    @property
    def mean_extremes(self) -> Array:
        weights = np.exp2(np.arange(_EXPONENTS) + _LOWEST_EXPONENT - _MANTISSA_BITS)
        mean: Array = (self.mantissa_sums * weights).sum(axis=-1) / self.samples
        return mean

    def save(self, folder: Path) -> None:
        occupied = np.flatnonzero(self.histograms != 0)  # A few per cent of the bins.
        arrays = {**vars(self), "histograms": np.array(self.histograms.shape)}
        np.savez(
            folder / FILENAME, occupied=occupied, counts=self.histograms.take(occupied), **arrays
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / FILENAME) as file:
            histograms = np.zeros(file["histograms"], np.int64)
            histograms.put(file["occupied"], file["counts"])
            names, samples = file["names"], int(file["samples"])
            return cls(names, samples, file["extremes"], file["mantissa_sums"], histograms)


def bins_of(values: Array) -> Array:
    return np.right_shift(values.view(np.uint32), _BIN_SHIFT, dtype=np.intp)


def occupied_bins(counts: Array) -> tuple[Array, Array, Array]:
    """The lower edge, upper edge and count of each finite bin that holds something, in order."""
    index = np.flatnonzero(counts != 0).astype(np.uint32)
    bits = np.stack([index << _BIN_SHIFT, ((index + 1) << _BIN_SHIFT) - 1])
    finite = np.isfinite(bits.view(np.float32)).all(axis=0)
    low, high = np.sort(bits.view(np.float32)[:, finite].astype(np.float64), axis=0)
    order = np.argsort(low, kind="stable")
    return low[order], high[order], counts[index[finite]][order].astype(np.float64)
