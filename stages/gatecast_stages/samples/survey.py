"""Reads the sizes of free dimensions, and the values of constant inputs, from the samples."""

from collections.abc import Sequence
from itertools import islice
from math import prod

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.messages.feed import Feed, Survey
from gatecast_stages.samples.stream import Samples

_SAMPLES = 33

Shapes = Sequence[tuple[int, ...]]
"""One sample's, in the order of the inputs."""


def survey(feed: Feed) -> Survey:
    """Gives the sizes of the median sample and of the largest, among the first few."""
    shapes: list[Shapes] = []
    values: dict[str, set[int]] = {}
    for entry in islice(Samples(feed), _SAMPLES):
        arrays = entry.load()
        shapes.append([array.shape for array in arrays])
        for spec, array in zip(feed.inputs, arrays, strict=True):
            if spec.is_one_integer:
                values.setdefault(spec.name, set()).add(int(array.item()))
    order = sorted(range(len(shapes)), key=lambda place: sum(map(prod, shapes[place])))
    median, sizes = order[(len(order) - 1) // 2], _sizes(feed.inputs, shapes)
    return Survey(
        sizes=tuple({name: sizes[name][place] for name in sizes} for place in (median, order[-1])),
        example=median,
        constants={name: min(seen) for name, seen in values.items() if len(seen) == 1},
    )


def _sizes(inputs: Sequence[TensorSpec], samples: Sequence[Shapes]) -> dict[str, list[int]]:
    """Gives each dimension's size in each sample. Axes share a name only if they share a size."""
    sizes: dict[str, list[int]] = {}
    for place, spec in enumerate(inputs):
        for axis, dim in enumerate(spec.shape):
            own = [shapes[place][axis] for shapes in samples]
            if isinstance(dim, str) and sizes.setdefault(dim, own) != own:
                sizes[spec.axis_name(axis)] = own
    return sizes
