"""Reads the one score by which a model ranks its samples."""

from collections.abc import Sequence
from typing import Any

from gatecast_stages.metrics.labelled.reader import Case, Evidence, Outputs, Reader
from gatecast_stages.metrics.scores import CHANCE_ERRORS, first_row


class Ranks(Reader):
    def __init__(self, evidence: Evidence) -> None:
        self.outputs = [evidence.only_output("one score", lambda a: first_row(a).size == 1)]

    def row(self, outputs: Outputs, case: Case) -> Any:
        return case.label, first_row(outputs[self.outputs[0]]).item()

    def bar(self, rows: Sequence[Any]) -> float:
        return float(min(max(CHANCE_ERRORS / len(rows) ** 0.5, 0.1), 0.5))
