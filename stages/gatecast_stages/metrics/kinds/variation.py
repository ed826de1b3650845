"""Outputs whose error is held against how much they vary between samples.

A part that is the same for all samples tells a user nothing, so it earns no credit.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from gatecast_stages.metrics.kinds.arithmetic import energy, share
from gatecast_stages.metrics.kinds.measure import Figure, Measure, Sample
from gatecast_stages.metrics.kinds.output import Output
from gatecast_stages.runner import Array

AGAINST_VARIATION = "of error against its variation"
_LEAST_FEATURES = 32
_SURELY_FEATURES = 128
"""A vector of this length is taken for features even if the model's last op does not say so."""
_FEW_DIRECTIONS = 4
"""The points of a figure move mostly in so many ways: along, up, in size and by turning."""


class Unknown(Measure):
    """Takes every output that no other kind has taken."""

    figures: Mapping[str, Figure] = {AGAINST_VARIATION: Figure(0.1)}
    could_mislead = False
    misses_faint_channels = misled_by_masks = True

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._centre = output.usual

    @classmethod
    def find(cls, outputs: Sequence[Output]) -> Iterator[Self]:
        return map(cls, outputs) if cls is Unknown else super().find(outputs)

    def reads(self, expected: Sample) -> bool:
        return True

    def count(self, expected: Sample, found: Sample) -> Array:
        return np.array([energy(part) for part in self._parts(expected[0], found[0])])

    def measured(self, rows: Array) -> Sequence[float]:
        return [share(*rows.sum(axis=0)) ** 0.5]

    def _parts(self, one: Array, other: Array) -> tuple[Array, Array]:
        """Gives the error, and how far this sample is from the usual one."""
        one = one.astype(np.result_type(one, np.float32), copy=False)
        if self._centre.shape == one.shape[max(one.ndim - self._centre.ndim, 0) :]:
            return one - other, one - self._centre
        # A sample of another size has no usual one, and is taken to vary as the others do.
        return one - other, np.full(one.shape, self.outputs[0].variance ** 0.5)


class Regression(Unknown):
    """A few amounts, each with a scale of its own. None may hide behind the others."""

    figures = {  # noqa: RUF012
        AGAINST_VARIATION: Figure(0.1),
        "of error against its variation in one amount": Figure(0.2),
    }
    misses_faint_channels = False

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._columns = output.sizes[-1] if output.sizes else 1

    @classmethod
    def suits(cls, output: Output) -> bool:
        few = len(output.sizes) == 1 and output.sizes[0] < _LEAST_FEATURES
        return few and output.is_float and output.keeps_its_shape

    def reads(self, expected: Sample) -> bool:
        return expected[0].size % self._columns == 0

    def count(self, expected: Sample, found: Sample) -> Array:
        squares = (np.square(part, dtype=float) for part in self._parts(expected[0], found[0]))
        return np.concatenate([part.reshape(-1, self._columns).sum(axis=0) for part in squares])

    def measured(self, rows: Array) -> Sequence[float]:
        errors, variations = rows.sum(axis=0).reshape(2, -1)
        floor = np.median(variations) / 10  # For an amount that hardly varies on these samples.
        worst = max(map(share, errors, np.maximum(variations, floor or variations.mean())))
        return share(errors.sum(), variations.sum()) ** 0.5, worst**0.5


class Embedding(Unknown):
    """Vectors of features, one for the sample or for each of its tokens, that others compare."""

    figures = {AGAINST_VARIATION: Figure(0.2)}  # noqa: RUF012
    misses_faint_channels = False

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self.misses_scale = _has_length_1(output)
        if len(output.sizes) > 1:
            self._centre = output.mean_row

    @classmethod
    def suits(cls, output: Output) -> bool:
        sizes = output.sizes
        vectors = len(sizes) in (1, 2) and sizes[-1] >= _LEAST_FEATURES
        if not (vectors and output.is_float) or output.may_be_state:
            return False
        if output.ending in ("normalisation", "pool") or _has_length_1(output):
            return True
        wide = len(sizes) == 1 and sizes[0] >= _SURELY_FEATURES
        return (wide or output.classifies is False) and _varies_in_many_ways(output)

    def _parts(self, one: Array, other: Array) -> tuple[Array, Array]:
        """Vectors of length 1 are compared by their direction alone."""
        if self.misses_scale and other.ndim:
            other = other / np.linalg.norm(other, axis=-1, keepdims=True).clip(1e-9)
        return super()._parts(one, other)


def _has_length_1(output: Output) -> bool:
    lengths = (np.linalg.norm(np.atleast_1d(array), axis=-1) for array in output.values[:4])
    return all(np.allclose(length, 1, atol=0.01) for length in lengths)


def _varies_in_many_ways(output: Output) -> bool:
    """Tells features from coordinates or a curve, where there are samples enough to see it."""
    if len(output.sizes) > 1 or len(output.alike) < 4 * _FEW_DIRECTIONS:
        return True
    moves = np.stack([(array - output.usual).ravel() for array in output.alike]).astype(float)
    strengths = np.linalg.eigvalsh(moves @ moves.T)
    return bool(strengths[-_FEW_DIRECTIONS:].sum() < 0.8 * strengths.sum())
