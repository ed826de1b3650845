"""Compares two models' recorded outputs, one sample at a time."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from gatecast_stages.messages.verification import Fidelity, VerifyOptions
from gatecast_stages.metrics.findings import Findings
from gatecast_stages.metrics.judges import Judging, Standard, are_enough
from gatecast_stages.metrics.kinds.classes import Classes
from gatecast_stages.metrics.labelled.keeping import keeper_for, true_values
from gatecast_stages.metrics.recordings import Record
from gatecast_stages.metrics.scores import Scorer
from gatecast_stages.samples.stream import Entry
from gatecast_stages.user_code.reads import digest_read, recording_reads, variables_read


class Comparer:
    """Takes the records in any number of parts. Only the first few are held in memory."""

    def __init__(
        self,
        standard: Standard,
        verify: VerifyOptions | None = None,
        scores_only: bool = False,
        entries: Iterable[Entry] | None = None,
    ) -> None:
        """With `scores_only`, a sample is scored even if the two outputs differ in shape.

        `entries` are the samples that the records are of. Default: all.
        """
        self._standard, self._scores_only = standard, scores_only
        self._own_code = bool(verify and verify.code_fields)
        self._names = [spec.name for spec in standard.model.signature.outputs]
        self._reads: set[Path] = set()
        self._checksums: list[int] = []
        self._waiting: list[tuple[Record, Record]] = []
        self._judging: Judging | None = None
        self._findings = Findings(())
        with self._watched():
            self._scorer = Scorer(verify)
        self.keeper = keeper_for(standard, verify, self._watched, entries)
        """It has the rows of a metric that takes the whole data set, for `scoring.scored`."""
        self._labels = true_values(standard.feed) if verify and verify.own_metric else iter(())
        self._groups: list[set[str]] = []

    def add(self, baseline: Iterable[Record], candidate: Iterable[Record]) -> None:
        for pair in zip(baseline, candidate, strict=True):
            self._checksums.append(pair[0].checksum)
            self._waiting.append(pair)
            if self._judging or are_enough([expected.outputs for expected, _ in self._waiting]):
                self._judge_waiting()

    def result(self, probes: int = 0) -> Fidelity:
        """The last `probes` records were one sample again, at other sizes."""
        outputs, scorer = self._judge_waiting(probes).result(), self._scorer
        samples = self._checksums[: len(self._checksums) - probes]
        keeper = self.keeper if self.keeper and self.keeper.metric else None
        metric = keeper.metric if keeper else scorer.metric
        read = keeper.outputs if keeper else scorer.outputs_among(self._names)
        # Outputs that are judged together keep that check unless the metric has read them all.
        scored = (name for group in self._groups if metric and group <= read for name in group)
        return Fidelity(
            samples=len(samples),
            distinct=len(set(samples)),
            outputs=dict(zip(self._names, outputs, strict=True)),
            blank=self._findings.none,
            scores=scorer.scores(),
            metric=metric,
            leeway=self._standard.leeway,
            # A model can foretell text as well as its source does, and yet say other things.
            scored=() if self._standard.model.workload else tuple(sorted(scored)),
            unscored=self.keeper.unscored if self.keeper else None,
            chance=scorer.chance(),
            label_shift=scorer.label_shift(),
            reads={os.path.relpath(path): digest_read(path) for path in self._reads},
            reusable=not (self._own_code and variables_read),
        )

    def _judge_waiting(self, probes: int = 0) -> Judging:
        pairs, self._waiting = self._waiting, []
        if not self._judging:
            real = pairs[: max(1, len(pairs) - probes)]
            judges = self._standard.judges([one.outputs for one, _ in real])
            self._groups = [{self._names[place] for place in judge.places} for judge in judges]
            self._judging, self._findings = Judging(judges), Findings(judges)
            for judge in judges:
                if 0 in judge.places and isinstance(judge.measure, Classes):
                    self._scorer.class_axis = judge.measure.axis
        sound = []
        for expected, found in pairs:
            self._judging.add(expected.outputs, found.outputs)
            self._findings.add(expected.outputs)
            if self._scores_only or self._judging.is_sound:
                one, other = (
                    dict(zip(self._names, r.outputs, strict=True)) for r in (expected, found)
                )
                sound.append((one, other))
                if not (self.keeper and self.keeper.is_named):
                    with self._watched():
                        self._scorer.add(one, other, next(self._labels, expected.label))
        if self.keeper:
            self.keeper.add(sound)
        return self._judging

    def _watched(self) -> AbstractContextManager[None]:
        return recording_reads(self._reads) if self._own_code else nullcontext()
