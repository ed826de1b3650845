"""Joins what a model says about its inputs with what the config says."""

from collections.abc import Mapping, Sequence

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.errors import InputError, suggest
from gatecast_stages.source_options import InputOverride


def free_dim_name(axis: int) -> str:
    """For a format that marks a dimension as free without naming it."""
    return f"dim{axis}" if axis else "batch"


def with_overrides(
    inputs: Sequence[TensorSpec], overrides: Mapping[str, InputOverride]
) -> tuple[TensorSpec, ...]:
    """A saved graph's inputs, with free dimensions fixed or named as the config asks."""
    names = [spec.name for spec in inputs]
    for name in overrides:
        if name not in names:
            raise InputError(f'the model has no input "{name}". {suggest(name, names)}')
    return tuple(_overridden(spec, overrides.get(spec.name, InputOverride())) for spec in inputs)


def _overridden(spec: TensorSpec, override: InputOverride) -> TensorSpec:
    shape = override.shape or spec.shape
    fits = len(shape) == len(spec.shape) and all(
        isinstance(own, str) or own == asked for own, asked in zip(spec.shape, shape, strict=True)
    )
    if not fits or override.dtype not in (None, spec.dtype):
        raise InputError(
            f"inputs.{spec.name} contradicts the model, whose input is {spec}. "
            "For a saved graph, the config can only fix or name a free dimension"
        )
    return spec.model_copy(update={"shape": shape})
