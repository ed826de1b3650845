"""What every kind of output has to supply."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gatecast_stages.errors import InputError
from gatecast_stages.messages.examples import Panel
from gatecast_stages.messages.verification import Loss
from gatecast_stages.metrics.kinds.arithmetic import share
from gatecast_stages.metrics.kinds.drawing import plainly
from gatecast_stages.metrics.kinds.output import Output
from gatecast_stages.metrics.kinds.scene import Scene
from gatecast_stages.options.outputs import OutputBudgets
from gatecast_stages.runner import Array

Sample = Sequence[Array]
"""One array for each output."""
FOUND = 0.2
"""Hardly any program takes a lower probability for a find."""


@dataclass(frozen=True)
class Figure:
    """One thing that a kind measures. Zero means that nothing is lost."""

    limit: float
    """The default budget."""
    power: int = 1
    """Twice the noise makes it 2 ** power times as large. With 0, it counts rare events, and is
    too unsteady for a search to follow."""
    unit: str = "%"
    """With "%", values are shares, and are shown in per cent."""


class Measure(ABC):
    """Judges one output, or several that are only of use together."""

    figures: Mapping[str, Figure]
    """By a name that reads well after a number, such as "of the boxes lost"."""
    could_mislead = True
    """Whether its figures could pass a ruined output that only looks like this kind. Unless the
    kind is stated, the error is then also held loosely against the output's variation."""
    any_shape = False
    """Whether the candidate's outputs may have another length."""
    has_answers = False
    """Whether it picks classes. `min_agreement` then sets its budget, and `min_cosine` does not."""
    says_little = False
    """Whether its figures mean so little on these samples that the cosine is checked too."""
    misled_by_masks = False
    """Whether masked values make any error seem small to it, so that the same is done."""
    misses_scale = False
    misses_faint_channels = False
    """Whether its figures are blind to these, which are then checked apart."""

    def __init__(self, *outputs: Output) -> None:
        self.outputs = outputs

    @classmethod
    def find(cls, outputs: Sequence[Output]) -> Iterator[Self]:
        """Picks its own among the outputs that no other kind has taken."""
        for output in outputs:
            if output.stated and not output.is_regular:
                raise InputError("it is sometimes empty, or its number of axes varies")
            if output.stated or (output.is_regular and cls.suits(output)):
                yield cls(output)

    @classmethod
    def suits(cls, output: Output) -> bool:
        """Whether an output of which nobody has said anything looks like this kind."""
        return False

    def reads(self, expected: Sample) -> bool:
        """Whether a sample is laid out as the first ones were, so that `count` can take it."""
        return all(
            array.size and array.ndim == len(output.shape)
            for output, array in zip(self.outputs, expected, strict=True)
        )

    def finds(self, expected: Sample) -> bool | None:
        """Whether the float model finds anything in a sample. None if this kind seeks nothing."""
        return None

    @abstractmethod
    def count(self, expected: Sample, found: Sample) -> Array:
        """Reduces one sample to one or more rows of numbers."""

    def measured(self, rows: Array) -> Sequence[float]:
        """Gives each figure. By default a row holds a loss and its whole for each in turn."""
        return [share(lost, whole) for lost, whole in rows.sum(axis=0).reshape(-1, 2)]

    def budgeted(self, budgets: OutputBudgets) -> Mapping[str, Figure]:
        """Gives the figures with the limits that a config sets."""
        return self.figures

    def facts(self, rows: Array) -> dict[str, object]:
        """Gives further fields of the first output's `OutputFidelity`."""
        return {}

    def change(self, rows: Array) -> Loss:
        """Says how much one sample changed. The report shows those that use most of the limit."""
        losses = (
            Loss(name=name, value=value, limit=figure.limit, unit=figure.unit)
            for (name, figure), value in zip(self.figures.items(), self.measured(rows), strict=True)
        )
        return max(losses, key=lambda loss: loss.spent)

    def show(self, expected: Sample, found: Sample, scene: Scene) -> Sequence[Panel]:
        """Shows one sample: a panel for each model, and perhaps a third for their difference."""
        pairs = zip(expected, found, strict=True)
        return plainly(*max(pairs, key=lambda pair: pair[0].size))

    def overview(self, rows: Array) -> Sequence[Panel]:
        """Shows all the samples at once, where that tells more than any one of them."""
        return ()

    def for_floats(self) -> "Measure | None":
        """Gives the measure for a float conversion, where comparing value by value would not do."""
        return None

    def can_pair(self, expected: Sample, found: Sample) -> bool:
        """With `any_shape`: whether these differ in nothing but their length."""
        return all(
            a.ndim == b.ndim and np.count_nonzero(np.subtract(a.shape, b.shape)) < 2
            for a, b in zip(expected, found, strict=True)
        )

    def paired(self, expected: Sample, found: Sample) -> tuple[Sample, Sample]:
        """With `any_shape`: gives the values that correspond, in arrays of equal shapes."""
        return expected, found
