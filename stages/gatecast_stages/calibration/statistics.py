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
_VALUES_PER_SAMPLE = 1 << 14
_STRIDES = (1, 3, 7, 13, 31, 61, 127, 251, 509, 1021, 2039, 4093)
"""Primes, so that a stride rarely falls in step with a tensor's channels or rows."""


@dataclass
class Statistics:
    """Axis 0 of each array is the tensor. Axis 1, where it has length 2, is lowest then highest."""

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

    def add(self, extremes: Array, histograms: Sequence[Array] = ()) -> None:
        """Take in one sample."""
        self.samples += 1
        np.minimum(self.extremes[:, 0], extremes[:, 0], out=self.extremes[:, 0])
        np.maximum(self.extremes[:, 1], extremes[:, 1], out=self.extremes[:, 1])
        mantissas, exponents = np.frexp(np.where(np.isfinite(extremes), extremes, 0))
        tensors, sides = np.indices(extremes.shape)
        whole = np.ldexp(mantissas, _MANTISSA_BITS).astype(np.int64)
        self.mantissa_sums[tensors, sides, exponents - _LOWEST_EXPONENT] += whole
        for total, counts in zip(self.histograms, histograms, strict=False):
            total += counts

    @property
    def mean_extremes(self) -> Array:
        weights = np.exp2(np.arange(_EXPONENTS) + _LOWEST_EXPONENT - _MANTISSA_BITS)
        mean: Array = (self.mantissa_sums * weights).sum(axis=-1) / self.samples
        return mean

    def save(self, folder: Path) -> None:
        np.savez_compressed(folder / FILENAME, **vars(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / FILENAME) as file:
            return cls(**{**file, "samples": int(file["samples"])})


def histogram(values: Array) -> Array:
    """Counts an evenly spread part of a large tensor, weighted to stand for all of it."""
    stride = next((s for s in _STRIDES if values.size <= s * _VALUES_PER_SAMPLE), _STRIDES[-1])
    bits = values.reshape(-1)[::stride].view(np.uint32)
    return np.bincount(bits >> _BIN_SHIFT, minlength=BINS) * stride


def occupied_bins(counts: Array) -> tuple[Array, Array, Array]:
    """The lower edge, upper edge and count of each finite bin that holds something, in order."""
    index = np.flatnonzero(counts).astype(np.uint32)
    bits = np.stack([index << _BIN_SHIFT, ((index + 1) << _BIN_SHIFT) - 1])
    finite = np.isfinite(bits.view(np.float32)).all(axis=0)
    low, high = np.sort(bits.view(np.float32)[:, finite].astype(np.float64), axis=0)
    order = np.argsort(low, kind="stable")
    return low[order], high[order], counts[index[finite]][order].astype(np.float64)
