"""The figures that every output gets, whatever its kind: its noise, its cosine and its gain."""

import math
from dataclasses import dataclass, field

import numpy as np

from gatecast_stages.messages.verification import OutputFidelity
from gatecast_stages.metrics.channels import ChannelSums, channel_sums
from gatecast_stages.metrics.kinds import arithmetic
from gatecast_stages.runner import Array

MAX_SQNR_DB = 200.0
_LARGE = 1 << 16
"""From so many values on, widening them to 64 bits would take longer than all the rest."""
_LEAST_MASK, _MASK_GAP, _SAME_MASK = 9000, 10, 1e-3
"""Models mask a score with anything from -10,000 to the largest float. Such a value counts as a
mask where it is ten times any other value, and both models agree on it to a thousandth."""


@dataclass
class Tally:
    """Running sums for one output."""

    by_channel: bool = True
    """Whether to look for a group of faint channels."""
    shapes_match: bool = True
    finite: bool = True
    has_masks: bool = False
    """Whether some values were left out as masks or infinities."""
    samples: int = 0
    cosines: float = 0.0
    signal: float = 0.0
    noise: float = 0.0
    energy: float = 0.0
    max_error: float = 0.0
    moments: Array = field(default_factory=lambda: np.zeros((3, 3)))
    """The sums of products of each sample's signal, noise and cosine distance."""
    channels: list[ChannelSums] | None = None

    def add(self, expected: Array, found: Array) -> None:
        if expected.shape != found.shape:
            self.shapes_match = False
            return
        narrow = expected.size >= _LARGE and expected.dtype == found.dtype == np.float32
        one, other = (a if narrow else a.astype(float) for a in (expected, found))
        with np.errstate(over="ignore", invalid="ignore"):
            signal, energy = arithmetic.energy(one), arithmetic.energy(other)
        masked = signal >= _LEAST_MASK**2 and expected.dtype.kind == "f" and _has_large(one)
        if masked or not math.isfinite(signal + energy):
            usable = np.isfinite(one) & np.isfinite(other)
            self.finite &= np.array_equal(one[~usable], other[~usable], equal_nan=True)
            usable &= ~_masks(*(np.where(usable, a, 0).astype(float) for a in (one, other)))
            self.has_masks |= not usable.all()
            one, other = (np.where(usable, a, 0).astype(float) for a in (one, other))
            signal, energy = arithmetic.energy(one), arithmetic.energy(other)
        if self.by_channel and expected.dtype.kind == "f" and expected.size:
            known = channel_sums(one.shape) if self.channels is None else self.channels
            self.channels = [sums for sums in known if sums.fits(one)]  # A free axis has none.
            for sums in self.channels:
                sums.add(one, other)
        error = np.asarray(one - other)
        noise, norms = arithmetic.energy(error), math.sqrt(signal) * math.sqrt(energy)
        likeness = min((signal + energy - noise) / (2 * norms), 1) if norms and noise else not noise
        self.samples += 1
        self.cosines += likeness
        self.signal += signal
        self.energy += energy
        self.noise += noise
        self.max_error = float(max(self.max_error, error.max(initial=0), -error.min(initial=0)))
        terms = [signal, noise, 1 - likeness]
        self.moments += np.outer(terms, terms)

    def result(self) -> OutputFidelity:
        tiny, count = 1e-30, max(self.samples, 1)
        sqnr = 10 * math.log10((self.signal + tiny) / self.noise) if self.noise else MAX_SQNR_DB
        spread = self.moments[2, 2] / count - (1 - self.cosines / count) ** 2
        groups = (faint for sums in self.channels or () if (faint := sums.faint()))
        return OutputFidelity(
            shapes_match=self.shapes_match,
            finite=self.finite,
            cosine=self.cosines / count,
            cosine_error=math.sqrt(max(spread, 0) / (count - 1)) if count > 1 else 0,
            sqnr_db=min(sqnr, MAX_SQNR_DB),
            sqnr_error_db=self._sqnr_error_db(),
            max_error=self.max_error,
            max_error_risk=1 / (self.samples + 1),
            gain=math.sqrt((self.energy + tiny) / (self.signal + tiny)),
            faint=min(groups, key=lambda group: group.cosine, default=None),
        )

    def _sqnr_error_db(self) -> float:
        """The standard error of the logarithm of a ratio of two sums, by the delta method."""
        if not self.signal or not self.noise or self.samples < 2:
            return 0.0
        slope = np.array([1 / self.signal, -1 / self.noise])
        variance = slope @ self.moments[:2, :2] @ slope * self.samples / (self.samples - 1)
        return 10 / math.log(10) * math.sqrt(max(variance, 0))


def _has_large(array: Array) -> bool:
    return bool(max(array.max(), -array.min()) >= _LEAST_MASK)


def _masks(one: Array, other: Array) -> Array:
    """Marks the masks that both models set. Beside those, any error would seem small."""
    sizes = np.abs(one)
    large = sizes >= _LEAST_MASK
    rest = sizes.max(initial=0, where=~large)
    stand_apart = 0 < _MASK_GAP * rest < sizes.min(initial=np.inf, where=large)
    return np.asarray(large & stand_apart & np.isclose(other, one, _SAME_MASK))
