"""Outputs whose error is held against how much they vary between samples.

A part that is the same for all samples tells a user nothing, so it earns no credit.
"""

from collections.abc import Sequence

import numpy as np

from gatecast_stages.metrics.kinds.measure import Figure, Measure, Output, share
from gatecast_stages.runner import Array

_LEAST_FEATURES = 32


class Unknown(Measure):
    figures = {"of error against its variation": Figure(0.1)}  # noqa: RUF012
    misses_faint_channels = True

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._centre = self._usual(output)

    @classmethod
    def suits(cls, output: Output) -> bool:
        return True

    def count(self, expected: Sequence[Array], found: Sequence[Array]) -> Array:
        error, varied = self._parts(expected[0], found[0])
        return np.array([np.vdot(error, error), np.vdot(varied, varied)], float)

    def measured(self, rows: Array) -> Sequence[float]:
        return [max(super().measured(rows)) ** 0.5]

    def _parts(self, one: Array, other: Array) -> tuple[Array, Array]:
        """Gives the error, and how far this sample is from the usual one."""
        one, centre = one.astype(np.result_type(one, np.float32), copy=False), self._centre
        if centre.shape != one.shape[one.ndim - centre.ndim :]:
            centre = one.mean(keepdims=True) if one.size else one
        return one - other, one - centre

    def _usual(self, output: Output) -> Array:
        """Gives the mean sample or, where sizes vary, the mean along the last axis."""
        values = [
            array for array in output.values if array.size and array.ndim == len(output.shape)
        ]
        if all(array.shape == output.shape for array in values):
            varies = any(not np.array_equal(array, values[0]) for array in values)
            return np.asarray(np.mean(values, axis=0, dtype=float) if varies else 0.0)
        if all(array.shape[-1] == output.shape[-1] for array in values):
            return _mean_row(values)
        return np.asarray(output.pooled.mean())


class Regression(Unknown):
    """A few amounts, each with a scale of its own. The worst one counts."""

    misses_faint_channels = False

    @classmethod
    def suits(cls, output: Output) -> bool:
        few = len(output.sizes) == 1 and output.sizes[0] < _LEAST_FEATURES
        return few and output.is_float and all(a.shape == output.shape for a in output.values)

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._columns = output.sizes[-1] if output.sizes else 1
        self.figures = {"of error against its variation": Figure(0.2)}

    def count(self, expected: Sequence[Array], found: Sequence[Array]) -> Array:
        parts = self._parts(expected[0], found[0])
        columns = self._columns if expected[0].size % self._columns == 0 else 1
        sums = np.zeros((self._columns, 2))
        sums[:columns] = np.column_stack([np.square(p).reshape(-1, columns).sum(0) for p in parts])
        return sums.ravel()

    def measured(self, rows: Array) -> Sequence[float]:
        errors, variations = rows.sum(axis=0).reshape(-1, 2).T
        floor = variations.mean() / 10  # For an amount that hardly varies on these samples.
        return [max(map(share, errors, np.maximum(variations, floor))) ** 0.5]


class Embedding(Unknown):
    """Vectors of features, one for the sample or for each of its tokens, that others compare."""

    figures = {"of error against its variation": Figure(0.2)}  # noqa: RUF012
    misses_faint_channels = False

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self.misses_scale = _has_length_1(output)

    @classmethod
    def suits(cls, output: Output) -> bool:
        sizes = output.sizes
        if not (output.is_float and 0 < len(sizes) < 3 and sizes[-1] >= _LEAST_FEATURES):
            return False
        if output.mirrors_an_input:
            return False
        features = output.ending in ("normalisation", "pool") or output.classifies is False
        return features or _has_length_1(output) or (len(sizes) == 1 and sizes[0] >= 128)

    def _parts(self, one: Array, other: Array) -> tuple[Array, Array]:
        """Vectors of length 1 are compared by their direction alone."""
        if self.misses_scale:
            other = other / np.linalg.norm(other, axis=-1, keepdims=True).clip(1e-9)
        return super()._parts(one, other)

    def _usual(self, output: Output) -> Array:
        alone = len(output.sizes) < 2 or any(a.shape[-1] != output.shape[-1] for a in output.values)
        return super()._usual(output) if alone else _mean_row(output.values)


def _has_length_1(output: Output) -> bool:
    return np.allclose(np.linalg.norm(np.atleast_1d(output.values[0]), axis=-1), 1, atol=0.01)


def _mean_row(values: Sequence[Array]) -> Array:
    rows = np.concatenate([array.reshape(-1, array.shape[-1]) for array in values])
    return np.asarray(rows.mean(axis=0))
