"""Gives a sample the shapes and types of a model's inputs, or says why it cannot have them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.runner import Array


def fit(arrays: Sequence[Array], inputs: Sequence[TensorSpec], where: object) -> list[Array]:
    """A sample may come with its batch axis or without."""
    return [_fit(array, spec, where) for array, spec in zip(arrays, inputs, strict=True)]


def _fit(sample: Array, spec: TensorSpec, where: object) -> Array:
    array = sample[None] if sample.ndim == len(spec.shape) - 1 else sample
    batch = spec.shape[0] if spec.shape else None
    if isinstance(batch, int) and array.shape[:1] == (1,):
        array = np.broadcast_to(array, (batch, *array.shape[1:]))
    sizes = zip(spec.shape, array.shape, strict=False)
    if array.ndim != len(spec.shape) or any(d != n for d, n in sizes if isinstance(d, int)):
        moved = array.ndim == 4 and Counter(array.shape[1:]) == Counter(spec.shape[1:])
        hint = "Its channels are on another axis" if moved else "A file's first axis counts samples"
        raise InputError(
            f"{where} has a sample of shape {list(sample.shape)}, which does not fit the input "
            f"{spec}. {hint}"
        )
    with np.errstate(invalid="ignore", over="ignore"):
        converted = np.require(array, spec.dtype, ["C", "W"])
    if converted.dtype.kind != "f" and not np.array_equal(converted, array):
        raise InputError(f"{where} has values that do not fit the input {spec}")
    if array.dtype.kind == "f" and not np.isfinite(converted).all():
        raise InputError(f"{where} has NaN or infinity for the input {spec.name}")
    return converted
