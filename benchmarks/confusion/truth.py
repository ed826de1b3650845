"""Where the candidates and their true losses are kept, and how to read them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

HALVES = ("tuning", "held out")
"""Tasks alternate between these. Budgets may be set on the first half alone."""


@dataclass(frozen=True)
class TaskFolder:
    path: Path

    @property
    def samples(self):
        return self.path / "samples.npz"

    @property
    def truth(self):
        """This file exists once all of the task's candidates have been measured."""
        return self.path / "truth.json"

    @property
    def progress(self):
        """The losses measured so far, with null for a candidate that was left out."""
        return self.path / "progress.json"

    def candidate(self, label, suffix):
        return self.path / "candidates" / f"{label}{suffix}"


class Candidate(NamedTuple):
    task: str
    half: str
    float_path: Path
    samples: Path
    label: str
    path: Path
    share: float
    """The true loss over the task's limit. It is below 0 where a candidate scores higher."""


def candidates(work):
    """Yield every candidate of the tasks that are finished in this folder."""
    for folder in map(TaskFolder, sorted(Path(work).iterdir())):
        if not folder.truth.exists():
            continue
        truth = json.loads(folder.truth.read_text())
        original = folder.path / truth["float"]
        for label, loss in truth["losses"].items():
            path, share = folder.candidate(label, original.suffix), loss / truth["limit"]
            yield Candidate(
                folder.path.name, truth["half"], original, folder.samples, label, path, share
            )
