"""Compares two models' recorded outputs, one sample at a time."""

import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gatecast_stages.messages.verification import Fidelity, OutputFidelity, VerifyOptions
from gatecast_stages.metrics.channels import ChannelSums, channel_sums
from gatecast_stages.metrics.scores import Scorer, cosine, first_row
from gatecast_stages.runner import Array
from gatecast_stages.user_code.loading import files_missed, recording_reads, variables_read

CONFIDENT_MARGIN = 0.2
MAX_SQNR_DB = 200.0
NO_LABEL = np.iinfo(np.int64).min
_Z95 = 1.96


def write_outputs(file: BinaryIO, outputs: Sequence[Array], label: int | None) -> None:
    for array in (np.array(NO_LABEL if label is None else label), *outputs):
        np.save(file, array)


def _read_outputs(path: Path, names: list[str]) -> Iterator[tuple[int | None, dict[str, Array]]]:
    with path.open("rb") as file:
        while file.peek(1):
            label = int(np.load(file))
            yield None if label == NO_LABEL else label, {name: np.load(file) for name in names}


def compare(
    baseline: Path,
    candidate: Path,
    names: list[str],
    verify: VerifyOptions | None = None,
    probes: int = 0,
) -> Fidelity:
    """The last `probes` records are one sample again, at each size of the free dimensions."""
    tallies = {name: Tally() for name in names}
    samples = 0
    reads: set[Path] = set()
    pairs = zip(*(_read_outputs(path, names) for path in (baseline, candidate)), strict=True)
    own_metric = verify and verify.code_fields
    with recording_reads(reads, (baseline, candidate)) if own_metric else nullcontext():
        scorer = Scorer(verify)
        for (label, expected), (_, found) in pairs:
            samples += 1
            for name, tally in tallies.items():
                tally.add(expected[name], found[name])
            if all(tally.shapes_match and tally.finite for tally in tallies.values()):
                scorer.add(expected, found, label)
    return Fidelity(
        samples=samples - probes,
        outputs={name: tally.result() for name, tally in tallies.items()},
        scores=scorer.scores(),
        chance=scorer.chance(),
        label_shift=scorer.label_shift(),
        reads={
            os.path.relpath(path): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in filter(Path.is_file, reads)
        },
        reusable=not (
            own_metric and (variables_read or files_missed or any(map(Path.is_dir, reads)))
        ),
    )


@dataclass
class Tally:
    """Running sums for one output."""

    shapes_match: bool = True
    finite: bool = True
    samples: int = 0
    cosines: float = 0.0
    signal: float = 0.0
    noise: float = 0.0
    energy: float = 0.0
    max_error: float = 0.0
    confident: int = 0
    agreed: int = 0
    divergences: float = 0.0
    moments: Array = field(default_factory=lambda: np.zeros((3, 3)))
    """The sums of products of each sample's signal, noise and cosine distance."""
    channels: list[ChannelSums] | None = None

    def add(self, expected: Array, found: Array) -> None:
        if expected.shape != found.shape:
            self.shapes_match = False
            return
        one, other = expected.astype(np.float64), found.astype(np.float64)
        if not (usable := np.isfinite(one) & np.isfinite(other)).all():
            self.finite &= np.array_equal(one[~usable], other[~usable], equal_nan=True)
            one, other = np.where(usable, one, 0), np.where(usable, other, 0)
        elif _scores_classes(expected):
            self.divergences += _divergence(expected, found)
            if is_confident(expected):
                self.confident += 1
                self.agreed += int(first_row(expected).argmax() == first_row(found).argmax())
        if expected.dtype.kind == "f" and expected.size:
            known = channel_sums(one.shape) if self.channels is None else self.channels
            self.channels = [sums for sums in known if sums.fits(one)]  # A free axis has none.
            for sums in self.channels:
                sums.add(one, other)
        self._add_vectors(one.ravel(), other.ravel())

    def _add_vectors(self, one: Array, other: Array) -> None:
        error = one - other
        signal, noise, likeness = float(one @ one), float(error @ error), cosine(one, other)
        self.samples += 1
        self.cosines += likeness
        self.signal += signal
        self.energy += float(other @ other)
        self.noise += noise
        self.max_error = max(self.max_error, float(np.abs(error).max(initial=0)))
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
            agreement=self.agreed / self.confident if self.confident else None,
            agreement_interval=_wilson(self.agreed, self.confident) if self.confident else None,
            confident=self.confident,
            divergence=self.divergences / count if self.confident else None,
            faint=min(groups, key=lambda group: group.cosine, default=None),
        )

    def _sqnr_error_db(self) -> float:
        """The standard error of the logarithm of a ratio of two sums, by the delta method."""
        if not self.signal or not self.noise or self.samples < 2:
            return 0.0
        slope = np.array([1 / self.signal, -1 / self.noise])
        variance = slope @ self.moments[:2, :2] @ slope * self.samples / (self.samples - 1)
        return 10 / math.log(10) * math.sqrt(max(variance, 0))


def _divergence(expected: Array, found: Array) -> float:
    # The floor keeps a probability that eight bits round to zero from counting as infinitely wrong.
    one, other = (probabilities(scores) + 1e-3 / scores.shape[-1] for scores in (expected, found))
    return float(one @ np.log(one / other))


def _wilson(hits: int, count: int) -> tuple[float, float]:
    centre = hits + _Z95**2 / 2
    half = _Z95 * math.sqrt(hits * (count - hits) / count + _Z95**2 / 4)
    return max(0, (centre - half) / (count + _Z95**2)), min(1, (centre + half) / (count + _Z95**2))


def _scores_classes(array: Array) -> bool:
    return array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind == "f" and array.size > 0


def probabilities(scores: Array) -> Array:
    row = first_row(scores)
    if row.min() >= 0 and abs(row.sum() - 1) < 0.05:
        return row
    exponentials: Array = np.exp(row - row.max())
    return np.asarray(exponentials / exponentials.sum())


def is_confident(scores: Array) -> bool:
    second, best = np.partition(probabilities(scores), -2)[-2:]
    return bool(best - second > CONFIDENT_MARGIN)
