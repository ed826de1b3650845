"""Compares two models' recorded outputs, one sample at a time."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from gatecast_stages.messages.verification import Fidelity, VerifyOptions
from gatecast_stages.metrics.judges import Judging, Standard, are_enough
from gatecast_stages.metrics.recordings import Record
from gatecast_stages.metrics.scores import Scorer
from gatecast_stages.user_code.reads import digest_read, recording_reads, variables_read


class Comparer:
    """Takes the records in any number of parts. Only the first few are held in memory."""

    def __init__(self, standard: Standard, verify: VerifyOptions | None = None) -> None:
        self._standard = standard
        self._own_metric = bool(verify and verify.code_fields)
        self._names = [spec.name for spec in standard.model.signature.outputs]
        self._reads: set[Path] = set()
        self._checksums: list[int] = []
        self._waiting: list[tuple[Record, Record]] = []
        self._judging: Judging | None = None
        with self._watched():
            self._scorer = Scorer(verify)

    def add(self, baseline: Iterable[Record], candidate: Iterable[Record]) -> None:
        for pair in zip(baseline, candidate, strict=True):
            self._checksums.append(pair[0].checksum)
            self._waiting.append(pair)
            if self._judging or are_enough([expected.outputs for expected, _ in self._waiting]):
                self._judge_waiting()

    def result(self, probes: int = 0) -> Fidelity:
        """The last `probes` records were one sample again, at other sizes."""
        outputs, scorer = self._judge_waiting(probes).result(), self._scorer
        for place in self._standard.feed.judged_by_effect(len(outputs)):
            outputs[place] = outputs[place].model_copy(update={"kind": "state", "losses": ()})
        samples = self._checksums[: len(self._checksums) - probes]
        return Fidelity(
            samples=len(samples),
            distinct=len(set(samples)),
            outputs=dict(zip(self._names, outputs, strict=True)),
            scores=scorer.scores(),
            chance=scorer.chance(),
            label_shift=scorer.label_shift(),
            reads={os.path.relpath(path): digest_read(path) for path in self._reads},
            reusable=not (self._own_metric and variables_read),
        )

    def _judge_waiting(self, probes: int = 0) -> Judging:
        pairs, self._waiting = self._waiting, []
        if not self._judging:
            real = pairs[: max(1, len(pairs) - probes)]
            self._judging = Judging(self._standard.judges([one.outputs for one, _ in real]))
        for expected, found in pairs:
            self._judging.add(expected.outputs, found.outputs)
            if self._judging.is_sound:
                one, other = (
                    dict(zip(self._names, r.outputs, strict=True)) for r in (expected, found)
                )
                with self._watched():
                    self._scorer.add(one, other, expected.label)
        return self._judging

    def _watched(self) -> AbstractContextManager[None]:
        return recording_reads(self._reads) if self._own_metric else nullcontext()
