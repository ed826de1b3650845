"""Waveforms: sound that was cleaned or separated, or that was made anew, as speech is."""

from collections.abc import Sequence

import numpy as np

from gatecast_stages.messages.examples import Panel
from gatecast_stages.metrics.kinds.arithmetic import energy, is_smooth, share
from gatecast_stages.metrics.kinds.drawing import curves
from gatecast_stages.metrics.kinds.measure import Figure, Measure, Sample
from gatecast_stages.metrics.kinds.output import Output
from gatecast_stages.metrics.kinds.scene import Scene
from gatecast_stages.runner import Array

_FRAME, _HOP, _BANDS = 512, 256, 32
_QUIETEST_DB = -45
"""Below the loudest band. Nobody hears a difference down there."""
_SILENT = 1e-3
"""60 dB below the full scale of a float waveform."""
_MOST_FRAMES = 1500
_SHORTEST, _SHORTEST_BLOCK = 4 * _FRAME, 128
"""Of a sound, and of the block that a streaming filter gives for a block of its input."""
_NOISE = 0.06
"""So much noise costs a filter that reaches 15 dB about 0.5 of them."""


class Sound(Measure):
    """A model that filters sound keeps its phase, and is compared sample by sample. One that makes
    sound may shift every wave and every pause unheard, so its spectra are aligned and compared."""

    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._filters = _has_its_inputs_length(output)
        self.any_shape, self.could_mislead = not self._filters, False
        self.figures = (
            {"of noise": Figure(_NOISE)}
            if self._filters
            else {
                "of difference in its spectrum": Figure(2.5, unit="dB"),
                "of change in its length": Figure(0.1, power=0),
            }
        )

    @classmethod
    def suits(cls, output: Output) -> bool:
        *channels, length = sorted(output.sizes) or [0]
        shortest = _SHORTEST_BLOCK if _has_its_inputs_length(output) else _SHORTEST
        if not output.is_float or length < shortest or channels not in ([], [2]):
            return False
        wave = _wave(max(output.values, key=np.std))
        swings_around_zero = abs(wave.mean()) < 0.2 * wave.std()
        # A curve that is much the same for all samples is no sound.
        varies = output.variance > 0.25 * np.mean(output.pooled**2)
        return bool(swings_around_zero and varies and is_smooth(wave, 0, roughness=1.1))

    def finds(self, expected: Sample) -> bool:
        return bool(np.abs(expected[0]).max() >= _SILENT)

    def count(self, expected: Sample, found: Sample) -> Array:
        one, other = _wave(expected[0]), _wave(found[0])
        if self._filters:
            return np.array([energy(one - other), energy(one)])
        return np.array([*_spectral_distance(one, other), abs(len(one) - len(other)), len(one)])

    def measured(self, rows: Array) -> Sequence[float]:
        return [share(*rows.sum(axis=0)) ** 0.5] if self._filters else super().measured(rows)

    def show(self, expected: Sample, found: Sample, scene: Scene) -> Sequence[Panel]:
        return curves(_wave(expected[0]), _wave(found[0]))

    def paired(self, expected: Sample, found: Sample) -> tuple[Sample, Sample]:
        common = min(expected[0].size, found[0].size)
        return [expected[0].ravel()[:common]], [found[0].ravel()[:common]]


def _has_its_inputs_length(output: Output) -> bool:
    """Whether some input is a waveform of the same length, or the only input is one of any."""
    lengths = {max(output.sizes, default=1), *output.spec.shape[output.has_batch :]} - {1, 2}
    floats = (spec.shape[len(spec.shape) > 1 :] for spec in output.inputs if "float" in spec.dtype)
    shapes = ([dim for dim in shape if dim not in (1, 2)] for shape in floats)
    waves = [shape[0] for shape in shapes if len(shape) == 1]
    only = len(output.inputs) == 1
    return any(length in lengths or (only and isinstance(length, str)) for length in waves)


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
    # Nothing reaches the end of a sound over twice as long, which fails for its length.
    return float(totals[-1] if np.isfinite(totals[-1]) else totals.min()), len(mine)


def _bands(wave: Array, hop: int) -> Array:
    """Gives the decibels in bands that widen with their pitch, as the ear's do."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave, (0, _FRAME)), _FRAME)[::hop]
    power = np.abs(np.fft.rfft(frames * np.hanning(_FRAME))) ** 2
    knee = 8  # Up to this bin the bands have about one width, as on the mel scale.
    places = np.geomspace(knee, _FRAME // 2 + knee, _BANDS, endpoint=False)
    edges = np.unique(places.astype(int) - knee + 1)
    return np.asarray(10 * np.log10(np.add.reduceat(power, edges, axis=1) + 1e-12))
