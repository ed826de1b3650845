"""Joins what a model says about its inputs with what the config says."""

import json
from collections.abc import Mapping, Sequence

from gatecast_stages.artifact import Dim, Signature, TensorSpec
from gatecast_stages.errors import InputError, MissingInputsError, suggest
from gatecast_stages.options.load import InputOverride
from gatecast_stages.samples.limits import check_inputs


def free_dim_name(axis: int) -> str:
    """For a format that marks a dimension as free without naming it."""
    return f"dim{axis}" if axis else "batch"


def choose_signature(
    model: str, keys: Sequence[str], asked: str | None, default: str | None = None
) -> str:
    """Which of a file's signatures to take: the one asked for, the default, or the only one."""
    if asked is not None and asked not in keys:
        raise InputError(f'{model} has no signature "{asked}". {suggest(asked, keys)}')
    if not keys:
        raise InputError(f"{model} has no signature. Save it again with one")
    if chosen := asked or (default if default in keys else None):
        return chosen
    if keys[1:]:
        raise InputError(
            f"{model} has the signatures {', '.join(keys)}, and a config converts one. "
            f"Add, for example, `signature: {keys[0]}`"
        )
    return keys[0]


def given_shape(name: str, overrides: Mapping[str, InputOverride]) -> tuple[Dim, ...]:
    """For an input of which the model does not even say how many axes it has."""
    if (shape := overrides.get(name, InputOverride()).shape) is None:
        raise MissingInputsError(
            f'the model does not say the shape of "{name}". Add it, for example:\n'
            f'inputs:\n  "{name}": {{shape: [batch, 224, 224, 3]}}'
        )
    return shape


def with_overrides(
    inputs: Sequence[TensorSpec], overrides: Mapping[str, InputOverride]
) -> tuple[TensorSpec, ...]:
    """A saved graph's inputs, with free dimensions fixed or named as the config asks."""
    names = [spec.name for spec in inputs]
    for name in overrides:
        if name not in names:
            raise InputError(f'the model has no input "{name}". {suggest(name, names)}')
    specs = tuple(_overridden(spec, overrides.get(spec.name, InputOverride())) for spec in inputs)
    check_inputs(specs, {})
    return specs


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


def fixed_sizes_advice(signature: Signature) -> str:
    """What to tell a user whose free dimensions a converter cannot keep."""
    free = [spec for spec in signature.inputs if any(isinstance(dim, str) for dim in spec.shape)]
    example = ", ".join(f"{json.dumps(s.name)}: {{shape: {example_shape(s)}}}" for s in free)
    return f"Fix the sizes in the config, for example `inputs: {{{example}}}`"


def example_shape(spec: TensorSpec) -> list[int]:
    """With a likely size for each free dimension."""
    side = 224 if len(spec.shape) > 3 else 128
    return [d if isinstance(d, int) else side if axis else 1 for axis, d in enumerate(spec.shape)]
