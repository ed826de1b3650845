"""Waveforms: sound that was cleaned or separated, or that was made anew, as speech is."""

from collections.abc import Sequence

import numpy as np

from gatecast_stages.metrics.kinds.measure import Figure, Measure, Output, share
from gatecast_stages.runner import Array

_FRAME, _HOP, _BANDS = 512, 256, 32
_QUIETEST_DB = -45
"""Below the loudest band. Nobody hears a difference down there."""
_MOST_FRAMES = 1500


class Sound(Measure):
    """A model that filters sound keeps its phase, and is compared sample by sample. One that makes
    sound may shift every wave and every pause unheard, so its spectra are aligned and compared."""

    any_shape = True

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        lengths = {max(output.sizes, default=1), *output.spec.shape[output.has_batch :]} - {1, 2}
        self._filters = any(
            lengths & set(spec.shape[-2:]) and "float" in spec.dtype for spec in output.inputs
        )
        difference = (
            {"of noise": Figure(0.08)}
            if self._filters
            else {"of difference in its spectrum": Figure(2.5, unit="dB")}
        )
        self.figures = {**difference, "of change in its length": Figure(0.1, power=0)}

    @classmethod
    def suits(cls, output: Output) -> bool:
        *channels, length = sorted(output.sizes) or [0]
        if not output.is_float or length < 4 * _FRAME or channels not in ([], [2]):
            return False
        wave = _wave(max(output.values, key=np.std))
        swings = wave.min() < 0 < wave.max() and abs(wave.mean()) < 0.2 * wave.std()
        return bool(swings and wave[1:] @ wave[:-1] > 0.4 * (wave @ wave))

    def count(self, expected: Sequence[Array], found: Sequence[Array]) -> Array:
        one, other = _wave(expected[0]), _wave(found[0])
        length = abs(len(one) - len(other)), len(one)
        if not self._filters:
            return np.array([*_spectral_distance(one, other), *length], float)
        error = one - np.resize(other, len(one))
        return np.array([error @ error, one @ one, *length], float)

    def measured(self, rows: Array) -> Sequence[float]:
        difference, whole, change, length = rows.sum(axis=0)
        return share(difference, whole) ** (0.5 if self._filters else 1), share(change, length)

    def paired(
        self, expected: Sequence[Array], found: Sequence[Array]
    ) -> tuple[Sequence[Array], Sequence[Array]]:
        common = min(expected[0].size, found[0].size)
        return [expected[0].ravel()[:common]], [found[0].ravel()[:common]]


def _wave(array: Array) -> Array:
    """Joins the channels, one after the other."""
    array = np.atleast_1d(array)
    return np.moveaxis(array, np.argmax(array.shape), -1).ravel().astype(np.float32)


def _spectral_distance(one: Array, other: Array) -> tuple[float, int]:
    """Sums the decibels between two sounds' frames, with each frame of the first set against the
    second's along the closest path through time. Gives the number of frames too."""
    hop = max(_HOP, len(one) // _MOST_FRAMES)
    mine, theirs = _bands(one, hop), _bands(other, hop)
    floor = mine.max() + _QUIETEST_DB
    mine, theirs = np.maximum(mine, floor), np.maximum(theirs, floor)
    squares = (mine**2).sum(1)[:, None] + (theirs**2).sum(1) - 2 * mine @ theirs.T
    costs = np.sqrt(squares.clip(0) / mine.shape[1])
    totals = np.full(len(theirs) + 2, np.inf)
    totals[2] = 0
    for row in costs:  # The second sound may stand still, keep pace, or skip a frame.
        totals[2:] = row + np.minimum(totals[2:], np.minimum(totals[1:-1], totals[:-2]))
    return float(totals[-1] if np.isfinite(totals[-1]) else totals.min()), len(mine)


def _bands(wave: Array, hop: int) -> Array:
    """Gives the decibels in bands that widen with their pitch, as the ear's do."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave, (0, _FRAME)), _FRAME)[::hop]
    power = np.abs(np.fft.rfft(frames * np.hanning(_FRAME))) ** 2
    edges = np.unique(np.geomspace(8, _FRAME // 2 + 8, _BANDS, endpoint=False).astype(int) - 7)
    return np.asarray(10 * np.log10(np.add.reduceat(power, edges, axis=1) + 1e-12))
