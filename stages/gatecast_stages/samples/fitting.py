"""Gives a sample the shapes and types of a model's inputs, or says why it cannot have them."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.runner import Array


def fit(arrays: Sequence[Array], inputs: Sequence[TensorSpec], where: object) -> list[Array]:
    """Fits a sample to the model's inputs. It may come with its batch axis or without."""
    return [_fit(array, spec, where) for array, spec in zip(arrays, inputs, strict=True)]


def with_zero_state(arrays: Mapping[str, Array], inputs: Sequence[TensorSpec]) -> list[Array]:
    """Gives an array for every input. A state that the sample lacks is zeros, for its batch."""
    first = next(iter(arrays.values()), np.zeros(1))
    batch = len(first) if first.ndim > 1 else 1
    leading = {spec.shape[0] for spec in inputs if spec.name in arrays and spec.shape}

    def zeros(spec: TensorSpec) -> Array:
        shape = [d if isinstance(d, int) else batch if d in leading else 1 for d in spec.shape]
        return np.zeros(shape, spec.dtype)

    return [arrays[spec.name] if spec.name in arrays else zeros(spec) for spec in inputs]


def fit_frame(
    arrays: Sequence[Array], held: Sequence[TensorSpec], inputs: Sequence[TensorSpec], where: object
) -> list[Array]:
    """Fits the arrays of the inputs that the data has `held`, and adds the state to them."""
    named = zip((spec.name for spec in held), fit(arrays, held, where), strict=True)
    return with_zero_state(dict(named), inputs)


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
