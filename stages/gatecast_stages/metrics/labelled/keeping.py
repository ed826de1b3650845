"""Picks the metric for the labels, and keeps a small row of each sample for it."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from gatecast_stages.catalog import resolve
from gatecast_stages.errors import InputError
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.metrics import METRICS, Truth, metric_named
from gatecast_stages.messages.verification import VerifyOptions
from gatecast_stages.metrics.judges import Standard
from gatecast_stages.metrics.labelled.masks import looks_like_a_mask
from gatecast_stages.metrics.labelled.reader import (
    DECODED,
    Case,
    Evidence,
    Outputs,
    Reader,
    UnscorableError,
)
from gatecast_stages.metrics.own_function import OwnFunction
from gatecast_stages.samples.stream import Entry, Samples

Watch = Callable[[], AbstractContextManager[None]]


class Keeper:
    """Takes the outputs of both models in the order of the evaluation data."""

    def __init__(
        self, standard: Standard, verify: VerifyOptions, watched: Watch, entries: Iterable[Entry]
    ) -> None:
        self._standard, self._verify, self._watched = standard, verify, watched
        feed = standard.feed
        self._truth = truth = _truth_of(feed)
        labels = zip(truth.values, truth.samples, strict=True) if truth else repeat((None, ""))
        self._cases = (
            Case(label if truth else entry.label, path, entry.load)
            for entry, (label, path) in zip(entries, labels, strict=False)
        )
        with watched():
            call = verify.decode
            self._decode = OwnFunction(call, "function(outputs)") if call else None
        self.is_named = bool(verify.metric)
        self._reader: Reader | None = None
        self._started = False
        self._rows: dict[str, list[Any]] = {"baseline": [], "candidate": []}
        self.metric: str | None = None
        self.unscored: str | None = None
        """Why the labels were not used, and what would let them be."""

    @property
    def outputs(self) -> set[str]:
        """Those that the metric takes in whole."""
        if not self._reader:
            return set()
        return self._decode.outputs_read if self._decode else set(self._reader.outputs)

    def add(self, pairs: Sequence[tuple[Outputs, Outputs]]) -> None:
        """The first samples settle how outputs are read. Any past the data are left out."""
        if self._started and not self._reader:
            return
        samples = [
            (self._decoded(expected), self._decoded(found), case)
            for (expected, found), case in zip(pairs, self._cases, strict=False)
        ]
        if samples and not self._started:
            self._started = True
            self._start([(expected, case) for expected, _, case in samples])
        for *sides, case in samples:
            for rows, outputs in zip(self._rows.values(), sides, strict=True):
                if self._reader:
                    rows.append(self._reader.row(outputs, case))

    def save(self, destination: Path) -> None:
        assert self._reader
        bar, unasked = self._reader.bar(self._rows["baseline"]), self._unasked
        with destination.open("w") as file:
            saved = {"bar": bar, "unasked": unasked, **self._rows}
            json.dump(saved, file, default=lambda array: array.tolist())

    @property
    def _unasked(self) -> bool:
        """Whether the metric is only tried, as perplexity is on any text without labels."""
        return not (self._truth or self._verify.metric or self._verify.decode)

    def _start(self, first: Sequence[tuple[Outputs, Case]]) -> None:
        name = self._verify.metric or self._default([case for _, case in first])
        try:
            if not name:
                raise UnscorableError("`verify.decode` needs `verify.metric` with these labels")
            if METRICS[name].truth and first[0][1].label is None:
                raise UnscorableError("it needs labels in `data.evaluation`")
            evidence = Evidence(self._standard, self._verify, self._truth, first)
            self._reader, self.metric = resolve(METRICS[name].code[0])(evidence), name
        except UnscorableError as error:
            reason = f"{name} cannot be scored: {error}" if name else str(error)
            if self._verify.metric or self._verify.decode:
                raise InputError(reason) from None
            self.unscored = None if self._unasked else reason

    def _default(self, cases: Sequence[Case]) -> str | None:
        if workload := self._standard.model.workload:
            return workload.metric
        if not self._truth:
            return "perplexity" if cases[0].label is None else None
        if self._truth.kind == "pictures":
            return "miou" if all(looks_like_a_mask(case.label) for case in cases[:8]) else "psnr"
        return next(name for name, metric in METRICS.items() if metric.truth == self._truth.kind)

    def _decoded(self, outputs: Outputs) -> Outputs:
        if not self._decode:
            return outputs
        with self._watched():
            value = self._decode(outputs)
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.asarray(None)
        spoken = bool(self._truth and self._truth.kind == "transcripts")
        if array.dtype.kind not in ("U" if spoken else "fiub"):
            wanted = "a text" if spoken else "an array of numbers"
            raise InputError(f"verify.decode returned {value!r:.60}. Return {wanted}")
        return {DECODED: array}


def keeper_for(
    standard: Standard,
    verify: VerifyOptions | None,
    watched: Watch,
    entries: Iterable[Entry] | None,
) -> Keeper | None:
    """Gives None where no metric that takes the whole data set can apply."""
    feed = standard.feed
    generates = standard.model.workload and feed.path
    verify = verify or (VerifyOptions() if generates else None)
    if not verify or (verify.metric and not metric_named(verify.metric).reader):
        return None
    text = feed.labelled and any("int" in s.dtype and len(s.shape) == 2 for s in feed.inputs)
    wanted = verify.metric or verify.decode or feed.truth or text or generates
    return Keeper(standard, verify, watched, entries or Samples(feed)) if wanted else None


def true_values(feed: Feed) -> Iterator[Any]:
    return iter(truth.values if (truth := _truth_of(feed)) else ())


def _truth_of(feed: Feed) -> Truth | None:
    return Truth.model_validate_json(feed.truth.read_bytes()) if feed.truth else None
