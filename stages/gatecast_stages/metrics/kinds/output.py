"""What a kind of output is told about each output."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gatecast_stages.artifact import Dim, Ending, TensorSpec
from gatecast_stages.metrics.kinds.arithmetic import energy, thinned
from gatecast_stages.options.outputs import KindOptions
from gatecast_stages.runner import Array

_POOLED_VALUES = 1 << 17
"""So many values show how an output's are spread."""
_COLOURS = (1, 3, 4)
_LEAST_SIDE = 8


@dataclass(frozen=True, eq=False)
class Output:
    """All that is known of one output before any candidate is looked at."""

    spec: TensorSpec
    values: Sequence[Array]
    """What the float model gives on its first samples. They are finite, and have no padding."""
    inputs: Sequence[TensorSpec] = ()
    ending: Ending = "other"
    stated: KindOptions | None = None
    """What the config or the source says that it is."""
    classifies: bool | None = None
    """Whether the source says that it scores one set of classes. None where it does not say."""
    beside: int = 0
    """How many values the largest of the model's other outputs has."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The first sample's."""
        return self.values[0].shape

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape without its batch and its axes of size 1."""
        return tuple(size for size in self.shape[self.has_batch :] if size != 1)

    @cached_property
    def batches(self) -> set[Dim]:
        """The sizes and names that a batch may have. A state's first axis may count layers."""
        firsts = [spec.shape[0] for spec in self.inputs if spec.shape[1:] and not _is_lone(spec)]
        names = {dim for dim in firsts if isinstance(dim, str)}
        return {1, *(names or sorted(firsts)[:1])}

    @cached_property
    def has_batch(self) -> bool:
        return bool(self.shape and self.batches & {self.shape[0], *self.spec.shape[:1]})

    @cached_property
    def is_regular(self) -> bool:
        """Whether every sample has some values, and the same number of axes."""
        return all(array.size and array.ndim == len(self.shape) for array in self.values)

    @cached_property
    def alike(self) -> list[Array]:
        """The samples that have the first one's shape."""
        return [array for array in self.values if array.shape == self.shape]

    @property
    def keeps_its_shape(self) -> bool:
        """Whether most samples have one shape. The gate adds a few at other sizes."""
        return 2 * len(self.alike) >= len(self.values)

    @property
    def is_float(self) -> bool:
        return self.values[0].dtype.kind == "f"

    @property
    def is_squashed(self) -> bool:
        """Whether the model's last op makes probabilities."""
        return self.ending in ("sigmoid", "softmax")

    @property
    def sees_pictures(self) -> bool:
        return any(map(is_picture, self.inputs))

    @property
    def has_an_inputs_shape(self) -> bool:
        return any(
            "float" in spec.dtype
            and len(spec.shape) == len(self.shape) > 1
            and spec.shape[-1] == self.shape[-1]
            and all(
                isinstance(dim, str) or dim == size
                for dim, size in zip(spec.shape, self.shape, strict=True)
            )
            for spec in self.inputs
        )

    @property
    def may_be_state(self) -> bool:
        return len(self.inputs) > 1 and self.has_an_inputs_shape

    @cached_property
    def pooled(self) -> Array:
        """Values from all over all the samples, in one vector that is never empty."""
        each = max(_POOLED_VALUES // len(self.values), 1)
        picks = [thinned(array.ravel(), each) for array in self.values]
        pooled = np.concatenate(picks).astype(np.float32)
        return pooled if pooled.size else np.zeros(1, np.float32)

    @cached_property
    def extremes(self) -> tuple[float, float]:
        filled = [array for array in self.values if array.size] or [self.pooled]
        return float(min(a.min() for a in filled)), float(max(a.max() for a in filled))

    @cached_property
    def usual(self) -> Array:
        """The mean sample or, where sizes vary, the mean row. Zero if all samples are equal."""
        if self.keeps_its_shape:
            if all(np.array_equal(array, self.alike[0]) for array in self.alike):
                return np.zeros((), np.float32)
            first = self.alike[0].astype(np.float32)
            return np.asarray(first + sum(array - first for array in self.alike) / len(self.alike))
        return self.mean_row

    @cached_property
    def mean_row(self) -> Array:
        """The mean along the last axis, or the mean of all values if that axis varies."""
        rows = [array for array in self.values if array.size]
        if len({array.shape[-1:] for array in rows}) != 1 or not rows[0].ndim:
            return np.asarray(self.pooled.mean())
        table = np.concatenate([array.reshape(-1, array.shape[-1]) for array in rows])
        return np.asarray(table.mean(axis=0, dtype=float), np.float32)

    @cached_property
    def variance(self) -> float:
        """The mean square by which a value differs from the usual one."""
        samples = [a for a in (self.alike if self.keeps_its_shape else self.values) if a.size]
        count = sum(array.size for array in samples)
        return sum(energy(array - self.usual) for array in samples) / max(count, 1)

    def within(self, low: float, high: float) -> bool:
        return low - 1e-3 <= self.extremes[0] and self.extremes[1] <= high + 1e-3

    def threshold(self, default: float) -> float:
        given = self.stated.threshold if self.stated else None
        return default if given is None else given


def is_picture(spec: TensorSpec) -> bool:
    """Whether it has two sides and its colours, which tells it from a state with four axes."""
    if len(spec.shape) != 4 and not _is_lone(spec):
        return False
    first, middle, last = spec.shape[-3:]
    return any(
        (isinstance(colours, str) or colours in _COLOURS)
        and all(isinstance(side, str) or side >= _LEAST_SIDE for side in sides)
        for colours, sides in ((first, (middle, last)), (last, (first, middle)))
    )


def _is_lone(spec: TensorSpec) -> bool:
    """Whether it looks like one colour picture without a batch."""
    return len(spec.shape) == 3 and 3 in spec.shape[::2] and 1 not in spec.shape
