"""Rounds a layer's weights so that its results, on inputs like those seen, change least."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import linalg

from gatecast_stages.onnx.lowbit.blocks import Bits, Rounded, block_size, fitted_grid, nearest, runs
from gatecast_stages.onnx.lowbit.products import product
from gatecast_stages.runner import Array

_BATCH = 64
_DAMPING, _DAMPING_FOR_FEW = 0.01, 0.1
"""What each input's power is raised by, and by how much more for each input to a row of data.
Otherwise the errors are moved to where a few samples happen to show nothing."""
_FEWEST_ROWS = 32
"""With fewer, chance decides which inputs look strong, and rounding to nearest is closer."""
_QUIET = 0.01
"""Of the median power, which an input that was silent is taken to have."""
_CORRECTED, _CAUTION = 0.5, 0.2
"""The share of earlier layers' errors that a layer takes out, and the further damping of that fit.
A full correction fits the samples, and gained nothing on other text."""
_LARGEST_SCALE = 16


class Inputs:
    """A layer's inputs, with a row for each use of the layer, such as a token."""

    def __init__(self, rows: Array) -> None:
        self._rows, self._moments = rows, np.asarray(product(rows.T, rows), np.float64)
        power = self._moments.diagonal()
        damping = _DAMPING + _DAMPING_FOR_FEW * len(power) / max(len(rows), 1)
        floor = _QUIET * (np.median(power) or power.mean())
        self.usable = bool(len(rows) >= _FEWEST_ROWS and np.isfinite(power).all() and floor > 0)
        np.fill_diagonal(self._moments, (1 + damping) * power + floor)

    def correction(self, missing: Array) -> Array:
        """What to add to the weights, so that the layer's results gain these rows."""
        pull = _CORRECTED * product(self._rows.T, missing)
        return np.asarray(linalg.cho_solve(self._cautious, pull, check_finite=False), np.float32)

    def scales(self, layers: Sequence[tuple[Array, Bits]]) -> tuple[Array, float]:
        """What to multiply each input's weights by, and how many times smaller the error gets.

        As in AWQ, the weights of strong inputs are enlarged, so that their steps are finer. At 4
        bits, an input counts as strong only as far as no other can make up for its error. At 8,
        the error is that of the input's own rounding.
        """
        bits = min(bits for _, bits in layers)
        strength = self._factored[2] if bits == 4 else self._moments.diagonal()
        energy = sum(np.einsum("ij,ij->i", w, w, dtype=np.float64) for w, _ in layers)
        energy += _QUIET * np.mean(energy) + np.finfo(np.float32).tiny
        scales = (strength / energy) ** 0.25
        scales = np.clip(scales / np.median(scales), 1 / _LARGEST_SCALE, _LARGEST_SCALE)
        starts = np.arange(0, len(scales), block_size(len(scales), bits))

        def error(scales: Array | float) -> float:
            by_block = (
                np.add.reduceat(a, starts) for a in (strength / scales**2, energy * scales**2)
            )
            return float(np.dot(*by_block))

        return scales.astype(np.float32), error(1) / error(scales)

    def rounded(self, weights: Array, bits: Bits, scales: Array) -> Rounded:
        """Rounds the weights times `scales` as GPTQ does.

        Inputs are taken one at a time, the strongest first, and each makes up for the errors so
        far. The steps are fixed beforehand, so the kernel needs to know nothing of that order.
        """
        if bits == 8:  # Their error is small beside that of the rounded inputs.
            return nearest(weights * scales[:, None], bits)
        order, feedback, importance = self._factored
        feedback = feedback * scales[order, None] / scales[order]
        errors = weights * scales[:, None]
        grid = fitted_grid(errors, bits, importance / scales**2)
        levels, errors = np.empty(weights.shape, np.uint8), np.ascontiguousarray(errors[order])
        for batch in runs(len(order), _BATCH):
            start = batch.start
            wanted = errors[batch] + feedback[batch, :start] @ errors[:start]
            for place, row in enumerate(wanted, start):
                row += feedback[place, start:place] @ errors[start:place]
                block = order[place] // grid.block
                levels[order[place]] = found = grid.levels(row, block)
                errors[place] -= grid.weights(found, block)
        return Rounded(grid, levels)

    @cached_property
    def _factored(self) -> tuple[Array, Array, Array]:
        """The inputs' order, what each takes of earlier errors, and what its own error costs."""
        backwards = np.argsort(self._moments.diagonal(), kind="stable")
        upper = np.linalg.cholesky(self._moments[np.ix_(backwards, backwards)])[::-1, ::-1]
        order, own = backwards[::-1], upper.diagonal()
        importance = np.square(own / own.max())[np.argsort(order)].astype(np.float32)
        return order, np.ascontiguousarray((upper / own).T, np.float32), importance

    @cached_property
    def _cautious(self) -> tuple[Array, bool]:
        damped = self._moments.astype(np.float32)
        np.fill_diagonal(damped, damped.diagonal() * (1 + _CAUTION))
        return linalg.cho_factor(damped, overwrite_a=True)  # type: ignore[no-any-return]
