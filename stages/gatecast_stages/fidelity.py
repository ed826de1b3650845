"""Compares two models' recorded outputs, one sample at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gatecast_stages.errors import InputError
from gatecast_stages.runner import Array
from gatecast_stages.verification import Fidelity, OutputFidelity, Score, VerifyOptions

CONFIDENT_MARGIN = 0.2
MAX_SQNR_DB = 200.0
TOP_K = {"top1": 1, "top5": 5}
NO_LABEL = -1


def write_outputs(file: BinaryIO, outputs: Sequence[Array], label: int | None) -> None:
    for array in (np.array(NO_LABEL if label is None else label), *outputs):
        np.save(file, array)


def _read_outputs(path: Path, count: int) -> Iterator[tuple[int, list[Array]]]:
    with path.open("rb") as file:
        while file.peek(1):
            yield int(np.load(file)), [np.load(file) for _ in range(count)]


def compare(
    baseline: Path, candidate: Path, names: list[str], verify: VerifyOptions | None = None
) -> Fidelity:
    tallies = [Tally() for _ in names]
    ranks: list[tuple[int, int]] = []
    samples = 0
    pairs = zip(*(_read_outputs(path, len(names)) for path in (baseline, candidate)), strict=True)
    for (label, expected), (_, found) in pairs:
        samples += 1
        for tally, one, other in zip(tallies, expected, found, strict=True):
            tally.add(one, other)
        if label != NO_LABEL and tallies[0].shapes_match:
            ranks.append((_rank(expected[0], label), _rank(found[0], label)))
    return Fidelity(
        samples=samples,
        outputs={name: tally.result() for name, tally in zip(names, tallies, strict=True)},
        scores={name: _score(np.array(ranks) < k) for name, k in TOP_K.items() if ranks},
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

    def add(self, expected: Array, found: Array) -> None:
        if expected.shape != found.shape:
            self.shapes_match = False
            return
        one, other = expected.astype(np.float64).ravel(), found.astype(np.float64).ravel()
        usable = np.isfinite(one) & np.isfinite(other)
        self.finite &= np.array_equal(one[~usable], other[~usable], equal_nan=True)
        if usable.all() and _scores_classes(expected) and is_confident(expected):
            self.confident += 1
            self.agreed += int(_first_row(expected).argmax() == _first_row(found).argmax())
        one, other = one[usable], other[usable]
        signal, energy, error = float(one @ one), float(other @ other), one - other
        self.samples += 1
        self.cosines += (
            float(one @ other) / math.sqrt(signal * energy)
            if signal and energy
            else float(signal == energy)
        )
        self.signal += signal
        self.energy += energy
        self.noise += float(error @ error)
        self.max_error = max(self.max_error, float(np.abs(error).max(initial=0)))

    def result(self) -> OutputFidelity:
        tiny = 1e-30
        sqnr = 10 * math.log10((self.signal + tiny) / self.noise) if self.noise else MAX_SQNR_DB
        return OutputFidelity(
            shapes_match=self.shapes_match,
            finite=self.finite,
            cosine=self.cosines / max(self.samples, 1),
            sqnr_db=min(sqnr, MAX_SQNR_DB),
            max_error=self.max_error,
            gain=math.sqrt((self.energy + tiny) / (self.signal + tiny)),
            agreement=self.agreed / self.confident if self.confident else None,
            confident=self.confident,
        )


def _scores_classes(array: Array) -> bool:
    return array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind == "f" and array.size > 0


def _first_row(scores: Array) -> Array:
    """A sample fills a fixed batch with copies of itself, so the first row speaks for it."""
    return np.asarray(scores[0] if scores.ndim > 1 else scores, np.float64).ravel()


def probabilities(scores: Array) -> Array:
    row = _first_row(scores)
    if row.min() >= 0 and abs(row.sum() - 1) < 0.05:
        return row
    exponentials: Array = np.exp(row - row.max())
    return np.asarray(exponentials / exponentials.sum())


def is_confident(scores: Array) -> bool:
    second, best = np.partition(probabilities(scores), -2)[-2:]
    return bool(best - second > CONFIDENT_MARGIN)


def _rank(scores: Array, label: int) -> int:
    """How many classes come before the right one. Ties go to the lower index, as in `argmax`."""
    row = _first_row(scores)
    if label >= len(row):
        raise InputError(
            f"the evaluation data has the label {label}, but the model has only {len(row)} "
            "classes. Labels count from 0"
        )
    return int(np.argsort(-row, kind="stable").tolist().index(label))


def _score(hits: Array) -> Score:
    difference = hits[:, 0].astype(float) - hits[:, 1]
    baseline, candidate = hits.mean(axis=0)
    return Score(
        baseline=baseline, candidate=candidate, error=difference.std() / math.sqrt(len(hits))
    )
