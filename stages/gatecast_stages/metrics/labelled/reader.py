"""What each metric is given, and what it has to supply."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from gatecast_stages.errors import InputError, suggest
from gatecast_stages.messages.metrics import Truth
from gatecast_stages.messages.verification import VerifyOptions
from gatecast_stages.metrics.judges import Standard
from gatecast_stages.runner import Array

DECODED = "what `decode` returns"
"""The name of the only output that a reader sees, where the user decodes."""
_CLEAR_LEAD = 3

T = TypeVar("T")
Outputs = Mapping[str, Array]
Formula = Callable[[Sequence[Any]], Callable[[Array], float]]
"""From one model's rows to a function that scores those which a mask picks."""


class UnscorableError(Exception):
    """The outputs cannot be read without a guess. The message asks for the missing fact."""


@dataclass(frozen=True)
class Case:
    """One sample of the evaluation data."""

    label: Any
    path: str
    inputs: Callable[[], list[Array]]


@dataclass(frozen=True)
class Evidence:
    """All that is known before any candidate is looked at."""

    standard: Standard
    verify: VerifyOptions
    truth: Truth | None
    first: Sequence[tuple[Outputs, Case]]
    """The first samples, with what the source gives for them."""

    def only_output(self, what: str, fits: Callable[[Array], bool]) -> str:
        """Names the one output that can be `what`."""
        outputs, named = self.first[0][0], self.verify.output
        if named and named not in outputs:
            raise InputError(f'verify.output "{named}" is no output. {suggest(named, outputs)}')
        offered = [named] if named else list(outputs)
        fitting = [name for name in offered if fits(outputs[name])]
        if fitting[1:]:
            raise UnscorableError(
                f"{' and '.join(fitting)} could each be {what}. Name one as `verify.output`"
            )
        if not fitting:
            shapes = ", ".join(f"{name} is {list(outputs[name].shape)}" for name in offered)
            raise UnscorableError(f"no output is {what}: {shapes}. Give it by `verify.decode`")
        return fitting[0]


class Reader(ABC):
    """Settles how a model's outputs are read, and reduces each sample to a small row."""

    outputs: Sequence[str]
    """Those that the metric takes in whole."""

    @abstractmethod
    def __init__(self, evidence: Evidence) -> None: ...

    @abstractmethod
    def row(self, outputs: Outputs, case: Case) -> Any:
        """Gives all that the formula needs of this sample, as arrays or what JSON can hold."""

    @abstractmethod
    def bar(self, rows: Sequence[Any]) -> float:
        """Gives the score that the source has to beat, or else the labels do not fit it."""


def clearest(scores: Mapping[T, Sequence[float]]) -> T | None:
    """Picks the reading under which the source fits the labels, if it clearly beats each other.

    Each has a score for every case. Only the source's outputs are asked, never a candidate's.
    """
    best = max(scores, key=lambda reading: sum(scores[reading]))
    for other in scores.keys() - {best}:
        lead = np.subtract(scores[best], scores[other], dtype=float)
        wins, losses = np.count_nonzero(lead > 0), np.count_nonzero(lead < 0)
        if wins < min(_CLEAR_LEAD, len(lead)) or wins <= _CLEAR_LEAD * losses:
            return None
    return best
