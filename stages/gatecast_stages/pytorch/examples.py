"""The inputs on which a module is traced and probed."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.samples.limits import check_tensor

Sizes = dict[str, int]
SOUND_LENGTH = 16000
"""Tried where the usual length is shorter than a model's window, as it is for a waveform."""


def example_sizes(
    inputs: Sequence[TensorSpec], known: Mapping[str, Sequence[int]], length: int = 64
) -> tuple[Sizes, Sizes]:
    """Two sizes of each free dimension. None is 1, which PyTorch would take for a constant."""
    pairs: dict[str, tuple[int, int]] = {}
    for spec in inputs:
        for axis, dim in enumerate(spec.shape):
            if isinstance(dim, int) or dim in pairs:
                continue
            given = sorted({size for size in known.get(dim, ()) if size > 1})
            size, step = (
                (2, 1) if axis == 0 else (224, 32) if len(spec.shape) > 3 else (length, length // 4)
            )
            while (size, size + step) in pairs.values():
                size += step  # Outputs are matched to free dimensions by their sizes.
            pairs[dim] = (given[0], given[1]) if given[1:] else (size, size + step)
    return {dim: p[0] for dim, p in pairs.items()}, {dim: p[1] for dim, p in pairs.items()}


def example_inputs(inputs: Sequence[TensorSpec], sizes: Sizes) -> tuple[torch.Tensor, ...]:
    random = torch.Generator().manual_seed(0)

    def example(spec: TensorSpec) -> torch.Tensor:
        shape = [sizes[dim] if isinstance(dim, str) else dim for dim in spec.shape]
        check_tensor(f'the input "{spec.name}"', shape, spec.dtype)
        ones = torch.ones(shape, dtype=getattr(torch, spec.dtype))
        return ones.uniform_(generator=random) if ones.is_floating_point() else ones

    return tuple(map(example, inputs))


def dynamic_shapes(inputs: Sequence[TensorSpec]) -> tuple[Any, ...] | None:
    """Marks the free axes, in the form that `torch.export` wants for `Flat.forward`."""
    free = tuple(
        {axis: torch.export.Dim.DYNAMIC for axis, d in enumerate(spec.shape) if isinstance(d, str)}
        for spec in inputs
    )
    return (free,) if any(free) else None
