"""Works out a module's inputs, which PyTorch does not record."""

import inspect
from collections.abc import Mapping, Sequence

import torch

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.errors import InputError, MissingInputsError, suggest
from gatecast_stages.options.load import InputOverride
from gatecast_stages.pytorch.flat import Passing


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
) -> tuple[tuple[TensorSpec, ...], Passing]:
    """The config's inputs, and how `forward` is to be given them."""
    names, required, open_ended = _parameters(module)
    if not overrides or any(override.shape is None for override in overrides.values()):
        example = "{shape: [1, 3, 224, 224], dtype: float32}"
        lines = (f"  {name}: {example}" for name in required or ["x"])
        raise MissingInputsError(
            "a PyTorch module does not say what it takes. Add each input's shape to the config:\n"
            + "\n".join(["inputs:", *lines])
        )
    specs = tuple(
        TensorSpec(name=name, dtype=override.dtype or "float32", shape=override.shape or ())
        for name, override in overrides.items()
    )
    unknown = [name for name in overrides if name not in names]
    if not unknown:
        return specs, "keyword"
    if len(unknown) < len(overrides):
        raise InputError(f'forward() has no input "{unknown[0]}". {suggest(unknown[0], names)}')
    return specs, "dict" if len(names) == 1 < len(specs) and not open_ended else "position"


def _parameters(module: torch.nn.Module) -> tuple[list[str], list[str], bool]:
    """The names in `forward`, those without a default, and whether it takes `*args`."""
    if isinstance(module, torch.jit.ScriptModule):
        arguments = module.forward.schema.arguments[1:]
        required = [argument.name for argument in arguments if not argument.has_default_value()]
        return [argument.name for argument in arguments], required, False
    parameters = inspect.signature(module.forward).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p.name for p in named if p.default is p.empty]
    return [p.name for p in named], required, any(p.kind == p.VAR_POSITIONAL for p in parameters)
