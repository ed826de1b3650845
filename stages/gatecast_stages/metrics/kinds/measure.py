"""What every kind of output is given, and what it has to supply."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from gatecast_stages.artifact import Ending, TensorSpec
from gatecast_stages.options.outputs import KindOptions, OutputBudgets
from gatecast_stages.runner import Array

_POOLED_VALUES = 1 << 14
"""Of each sample. So many show how its values are spread."""


@dataclass(frozen=True, eq=False)
class Output:
    """All that is known of one output before any candidate is looked at."""

    spec: TensorSpec
    values: Sequence[Array]
    """What the float model gives on its first samples."""
    inputs: Sequence[TensorSpec] = ()
    ending: Ending = "other"
    stated: KindOptions | None = None
    """What the config or the source says that it is."""
    classifies: bool | None = None
    """Whether the source says that it scores one set of classes. None where it does not say."""
    alone: bool = True
    """Whether the model has no other output."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values[0].shape

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape of one sample, without its batch and its axes of size 1."""
        return tuple(size for size in self.shape[self.has_batch :] if size != 1)

    @property
    def has_batch(self) -> bool:
        batches = {1, *(spec.shape[0] for spec in self.inputs if spec.shape)}
        own = {*self.shape[:1], *self.spec.shape[:1]}
        return bool(own & batches) and (len(self.shape) > 1 or self.shape == (1,))

    @property
    def is_float(self) -> bool:
        return self.values[0].dtype.kind == "f"

    @property
    def sees_pictures(self) -> bool:
        return any(len(spec.shape) == 4 for spec in self.inputs)

    @property
    def mirrors_an_input(self) -> bool:
        """Whether it has the shape of one of several float inputs, as a state does."""
        return len(self.inputs) > 1 and any(
            "float" in spec.dtype
            and len(spec.shape) == len(self.shape) > 1
            and isinstance(spec.shape[-1], int)
            and all(
                isinstance(a, str) or a == b for a, b in zip(spec.shape, self.shape, strict=True)
            )
            for spec in self.inputs
        )

    @cached_property
    def pooled(self) -> Array:
        """Values from all over all the samples, in one vector that is never empty."""
        picks = (thinned(array.ravel(), _POOLED_VALUES) for array in self.values)
        pooled = np.concatenate(list(picks)).astype(np.float32)
        return pooled if pooled.size else np.zeros(1, np.float32)

    @cached_property
    def extremes(self) -> tuple[float, float]:
        filled = [array for array in self.values if array.size] or [self.pooled]
        return float(min(a.min() for a in filled)), float(max(a.max() for a in filled))

    def within(self, low: float, high: float) -> bool:
        return low - 1e-3 <= self.extremes[0] and self.extremes[1] <= high + 1e-3

    def threshold(self, default: float) -> float:
        given = self.stated.threshold if self.stated else None
        return default if given is None else given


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
    any_shape = False
    """Whether the candidate's outputs may have another length."""
    any_order = False
    """Whether their rows may come in another order, even from a float conversion."""
    has_answers = False
    """Whether it picks classes. `min_agreement` then sets its budget, and `min_cosine` does not."""
    says_little = False
    """Whether its figures mean so little on these samples that the cosine is checked too."""
    misses_scale = False
    misses_faint_channels = False
    """Whether its figures are blind to these, which are then checked apart."""

    def __init__(self, *outputs: Output) -> None:
        self.outputs = outputs

    @classmethod
    def find(cls, outputs: Sequence[Output]) -> Iterator[Self]:
        """Picks its own among the outputs that no other kind has taken."""
        return (cls(output) for output in outputs if output.stated or cls.suits(output))

    @classmethod
    def suits(cls, output: Output) -> bool:
        """Whether an output of which nobody has said anything looks like this kind."""
        return False

    @abstractmethod
    def count(self, expected: Sequence[Array], found: Sequence[Array]) -> Array:
        """Reduces one sample to rows of numbers. Each argument has an array for each output."""

    def measured(self, rows: Array) -> Sequence[float]:
        """Gives each figure. By default a row holds a loss and its whole for each in turn."""
        sums = rows.sum(axis=0)
        return [share(lost, whole) for lost, whole in zip(sums[::2], sums[1::2], strict=False)]

    def budgeted(self, budgets: OutputBudgets) -> Mapping[str, Figure]:
        """Gives the figures with the limits that a config sets."""
        return self.figures

    def facts(self, rows: Array) -> dict[str, object]:
        """Gives further fields of the first output's `OutputFidelity`."""
        return {}

    def can_pair(self, expected: Sequence[Array], found: Sequence[Array]) -> bool:
        """With `any_shape`: whether these differ in nothing but their length."""
        return all(
            a.ndim == b.ndim and np.count_nonzero(np.subtract(a.shape, b.shape)) < 2
            for a, b in zip(expected, found, strict=True)
        )

    def paired(
        self, expected: Sequence[Array], found: Sequence[Array]
    ) -> tuple[Sequence[Array], Sequence[Array]]:
        """Gives the values that correspond to each other, in arrays of equal shapes."""
        return expected, found


def share(part: float, whole: float) -> float:
    return float(part / whole) if whole > 0 else float(part > 0)


def thinned(array: Array, most: int) -> Array:
    """Picks at most so many of its rows, by steps that fall in with no grid."""
    return array[spread(len(array), most)] if len(array) > most else array


@lru_cache(16)
def spread(count: int, most: int) -> Array:
    golden = (5**0.5 - 1) / 2
    return np.sort((np.arange(most) * golden % 1 * count).astype(np.intp))


def sigmoid(values: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(values / 2))


def softmax(rows: Array) -> Array:
    exponentials = np.exp(rows - rows.max(axis=-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=-1, keepdims=True))


def ramp(values: Array, low: float, high: float) -> Array:
    """Rises from 0 to 1. A count that is softened by it varies less between data sets."""
    return np.clip((values - low) / (high - low), 0, 1)
