"""Finds what a module gives, which PyTorch does not record, by running it."""

from collections.abc import Sequence
from typing import Any

import torch

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.errors import InputError, RefusedSizesError
from gatecast_stages.pytorch.examples import Sizes, example_inputs
from gatecast_stages.pytorch.flat import Flat, names_of, tensors_in


def probe_outputs(
    flat: Flat, inputs: Sequence[TensorSpec], sizes: tuple[Sizes, Sizes], names: Sequence[str]
) -> tuple[TensorSpec, ...]:
    """Finds the outputs, at two sizes to see the free axes. `names` replace the module's."""
    first = _run(flat, inputs, sizes[0])
    last = _run(flat, inputs, sizes[1]) if sizes[0] else first
    own = names_of(first)
    if not own:
        raise InputError(f"the model must give tensors, but gave {type(first).__name__}")
    free = {(size, sizes[1][dim]): dim for dim, size in reversed(sizes[0].items())}
    specs = []
    for name, (_, one), (_, other) in zip(
        names if len(names) == len(own) else own, tensors_in(first), tensors_in(last), strict=True
    ):
        shape = tuple(
            pair[0] if pair[0] == pair[1] else free.get(pair, f"{name}_{axis}")
            for axis, pair in enumerate(zip(one.shape, other.shape, strict=True))
        )
        specs.append(TensorSpec(name=name, dtype=dtype_name(one.dtype), shape=shape))
    return tuple(specs)


def check_repeatable(flat: Flat, inputs: Sequence[TensorSpec], sizes: Sizes) -> None:
    """Refuses a module that varies. `eval()` misses functional dropout, and what traces hold."""

    def after_a_call() -> list[torch.Tensor]:
        outputs = [tensor for _, tensor in tensors_in(_run(flat, inputs, sizes))]
        statistics = (b for name, b in flat.named_buffers() if name.endswith("running_mean"))
        return [tensor.double().clone() for tensor in (*outputs, *statistics)]

    pairs = zip(after_a_call(), after_a_call(), strict=True)
    if not all(a.shape == b.shape and a.allclose(b, equal_nan=True) for a, b in pairs):
        raise InputError(
            "the model's outputs or statistics vary between calls on one input, even in eval mode. "
            "It was traced in training mode, or calls dropout without `training=self.training`. "
            "If it is meant to be random, set `gate: {outputs: off}`"
        )


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _run(flat: Flat, inputs: Sequence[TensorSpec], sizes: Sizes) -> Any:
    try:
        with torch.no_grad():
            return flat.nested(*example_inputs(inputs, sizes))
    except Exception as error:
        at = ", ".join(f"{dim}={size}" for dim, size in sizes.items())
        lines = str(error).strip().splitlines() or [type(error).__name__]
        # TorchScript puts a stack trace first, and the cause last.
        reason = lines[-1] if "TorchScript" in lines[0] else lines[0]
        raise RefusedSizesError(
            f"the model does not run on {'; '.join(map(str, inputs))}{at and f' with {at}'}. "
            f"Check `inputs`{at and ' and `gate.dims`'} in the config. PyTorch says: {reason}"
        ) from error
