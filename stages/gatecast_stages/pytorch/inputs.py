"""Works out a module's inputs, which PyTorch does not record."""

import inspect
from collections.abc import Mapping, Sequence

import torch

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.errors import InputError, MissingInputsError, suggest
from gatecast_stages.source_options import InputOverride


def image_input(
    overrides: Mapping[str, InputOverride], shape: Sequence[int]
) -> tuple[TensorSpec, ...]:
    """A hub model's one input, at a batch of 1 unless the config says otherwise."""
    if len(overrides) > 1:
        raise InputError(f"the model has one input, but the config lists {len(overrides)}")
    name, override = next(iter(overrides.items()), ("x", InputOverride()))
    dtype = override.dtype or "float32"
    return (TensorSpec(name=name, dtype=dtype, shape=override.shape or (1, *shape)),)


def declared_inputs(
    module: torch.nn.Module, overrides: Mapping[str, InputOverride]
) -> tuple[tuple[TensorSpec, ...], bool]:
    """The config's inputs, and whether they are to be passed by keyword."""
    parameters = inspect.signature(module.forward).parameters
    names = [
        name for name, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    if not overrides or not all(override.shape for override in overrides.values()):
        raise MissingInputsError(
            "a PyTorch module does not say what it takes. Add each input's shape to the config:\n"
            f"inputs:\n  {next(iter(names), 'x')}: {{shape: [1, 3, 224, 224], dtype: float32}}"
        )
    unknown = [name for name in overrides if name not in names]
    if unknown and len(unknown) < len(overrides):
        raise InputError(f'forward() has no input "{unknown[0]}". {suggest(unknown[0], names)}')
    specs = tuple(
        TensorSpec(name=name, dtype=override.dtype or "float32", shape=override.shape or ())
        for name, override in overrides.items()
    )
    return specs, not unknown
