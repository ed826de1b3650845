"""A PyTorch model in the store: how to rebuild the module, and its weights.

A module is code, which cannot be stored safely. So the artifact names a function that builds the
architecture, and holds the weights that the source had when it was loaded.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from pydantic import Field
from torch.utils import _pytree as pytree

from gatecast_stages.artifact import Description, Dim, Signature, TensorSpec
from gatecast_stages.catalog import resolve
from gatecast_stages.errors import InputError
from gatecast_stages.frozen import Frozen

WEIGHTS = "weights.pt"


class Blueprint(Frozen):
    rebuild: str
    """`module:function`, called with the artifact's folder and `arguments`."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    by_keyword: bool = False
    """Whether the inputs' names are those of `forward`'s parameters."""
    code: dict[str, str] = Field(default_factory=dict)
    """Digests of the user's files, so that the artifact changes when they do."""


class Saved(Frozen):
    blueprint: Blueprint
    signature: Signature


class Flat(torch.nn.Module):
    """Takes tensors by position and gives a flat tuple, which every exporter can handle."""

    def __init__(self, module: torch.nn.Module, keywords: Sequence[str]) -> None:
        super().__init__()
        self.model = module
        self._keywords = tuple(keywords)

    def named_outputs(self, *inputs: torch.Tensor) -> list[tuple[Any, torch.Tensor]]:
        named = dict(zip(self._keywords, inputs, strict=False))
        result = self.model(**named) if named else self.model(*inputs)
        leaves = pytree.tree_flatten_with_path(result)[0]
        return [(path, leaf) for path, leaf in leaves if isinstance(leaf, torch.Tensor)]

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(tensor for _, tensor in self.named_outputs(*inputs))


def save(
    module: torch.nn.Module, blueprint: Blueprint, inputs: Sequence[TensorSpec], path: Path
) -> None:
    flat = _flat(module, blueprint, inputs)
    signature = Signature(inputs=tuple(inputs), outputs=_probe_outputs(flat, inputs))
    torch.save(module.state_dict(), path.with_name(WEIGHTS))
    write_blueprint(blueprint, signature, path)


def write_blueprint(blueprint: Blueprint, signature: Signature, path: Path) -> None:
    path.write_text(Saved(blueprint=blueprint, signature=signature).model_dump_json(), "utf-8")


def open_module(path: Path) -> Flat:
    saved = Saved.model_validate_json(path.read_bytes())
    torch.manual_seed(0)
    module = resolve(saved.blueprint.rebuild)(path.parent, **saved.blueprint.arguments)
    if path.with_name(WEIGHTS).exists():
        module.load_state_dict(torch.load(path.with_name(WEIGHTS), weights_only=True, mmap=True))
    return _flat(module, saved.blueprint, saved.signature.inputs)


def describe(path: Path) -> Description:
    return Description(signature=Saved.model_validate_json(path.read_bytes()).signature)


def example_inputs(inputs: Sequence[TensorSpec], step: int = 0) -> tuple[torch.Tensor, ...]:
    """No free dimension is 1, which PyTorch would take for a constant."""

    def size(spec: TensorSpec, axis: int, dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        return 2 + step if axis == 0 else (224 if len(spec.shape) > 3 else 64) + 32 * step

    return tuple(
        torch.ones([size(s, *dim) for dim in enumerate(s.shape)], dtype=getattr(torch, s.dtype))
        for s in inputs
    )


def dynamic_shapes(inputs: Sequence[TensorSpec]) -> tuple[Any, ...] | None:
    """In the form that `torch.export` wants for `Flat.forward`."""
    free = tuple(
        {axis: torch.export.Dim.DYNAMIC for axis, d in enumerate(spec.shape) if isinstance(d, str)}
        for spec in inputs
    )
    return (free,) if any(free) else None


def _flat(module: torch.nn.Module, blueprint: Blueprint, inputs: Sequence[TensorSpec]) -> Flat:
    flat = Flat(module, [spec.name for spec in inputs] if blueprint.by_keyword else ())
    flat.eval().requires_grad_(False)
    return flat


def _probe_outputs(flat: Flat, inputs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    """Run at two sizes, to see which output dimensions follow a free input dimension."""
    steps = (0, 1) if dynamic_shapes(inputs) else (0,)
    examples = [example_inputs(inputs, step) for step in steps]
    try:
        with torch.no_grad():
            runs = [flat.named_outputs(*example) for example in examples]
    except Exception as error:
        raise InputError(
            f"the model does not run on {'; '.join(map(str, inputs))}. "
            f"Check `inputs` in the config. PyTorch says: {str(error).splitlines()[0]}"
        ) from None
    names = {
        (first.shape[axis], last.shape[axis]): dim
        for spec, first, last in zip(inputs, examples[0], examples[-1], strict=True)
        for axis, dim in enumerate(spec.shape)
        if isinstance(dim, str)
    }
    specs = []
    for (path, first), (_, last) in zip(runs[0], runs[-1], strict=True):
        name = _output_name(path) if len(runs[0]) > 1 or _keyed(path) else "output"
        shape = tuple(
            one if one == other else names.get((one, other), f"{name}_{axis}")
            for axis, (one, other) in enumerate(zip(first.shape, last.shape, strict=True))
        )
        specs.append(TensorSpec(name=name, dtype=str(first.dtype).split(".")[1], shape=shape))
    return tuple(specs)


def _keyed(path: Sequence[Any]) -> bool:
    return bool(path) and not isinstance(path[0], pytree.SequenceKey)


def _output_name(path: Sequence[Any]) -> str:
    """A dict's key or a named tuple's field, or `output_0` and so on for a plain tuple."""
    parts = [str(next(iter(vars(key).values()))) for key in path]
    return "_".join(parts if _keyed(path) else ["output", *parts])
