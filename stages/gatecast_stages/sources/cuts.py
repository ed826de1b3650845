"""Works out where a config cuts a graph, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gatecast_stages.errors import InputError, suggest
from gatecast_stages.graph import Graph
from gatecast_stages.options.load import InputOverride, LoadOptions
from gatecast_stages.runner import Array


@dataclass(frozen=True)
class Cut:
    """The new ends of a graph, by tensor."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    fixed: tuple[str, ...]
    """The tensors that become constants."""


def plan_cut(graph: Graph, options: LoadOptions) -> Cut | None:
    """Gives None where the model stays whole. An input goes if only a part that is cut off from
    the front needed it."""
    known = [name for name in (*graph.inputs, *graph.producers) if not graph.tensors[name].constant]
    for role, names in (("input", options.inputs), ("output", options.outputs)):
        for name in (name for name in names if name not in known):
            raise InputError(
                f'the model has no {role} "{name}", and no such tensor. {suggest(name, known)}'
            )
    outputs = tuple(dict.fromkeys(options.outputs)) or graph.outputs
    fixed = tuple(name for name, given in options.inputs.items() if given.value is not None)
    inner = [name for name in options.inputs if name not in graph.inputs]
    if not (fixed or inner) and outputs == graph.outputs:
        return None
    needed = _needed(graph, outputs, set(inner))
    for name in (name for name in inner if name not in needed or name in outputs):
        raise InputError(f'no output is computed from "{name}". Remove it from `inputs`')
    dropped = _needed(graph, outputs, set()) - needed
    inputs = tuple(n for n in (*inner, *graph.inputs) if n not in dropped and n not in fixed)
    if not inputs:
        raise InputError("every input is fixed to a value, so there is nothing left to call")
    return Cut(inputs, outputs, fixed)


def _needed(graph: Graph, outputs: Sequence[str], given: set[str]) -> set[str]:
    needed = set(outputs)
    for op in reversed(graph.ops):
        if (needed.intersection(op.outputs)) - given:
            needed.update(op.inputs)
    return needed


def fixed_value(
    name: str, given: InputOverride, dtype: str, shape: Sequence[int | None] | None
) -> Array:
    """The value of a fixed input as its tensor. One number fills a tensor of known size."""
    dims = [d if isinstance(d, int) else None for d in given.shape] if given.shape else shape
    shown = "" if dims is None else f"[{', '.join(str(dim or '?') for dim in dims)}]"
    misfit = InputError(f"inputs.{name}: the value does not fit the input, which is {dtype}{shown}")
    try:
        exact = np.asarray(given.value)
        array = exact.astype(dtype)
        if dims is not None:
            own = (1,) * (len(dims) - array.ndim) + array.shape
            sizes = [dim or size for dim, size in zip(dims, own, strict=True)]
            array = np.broadcast_to(array, sizes).copy()
    except (ValueError, TypeError, OverflowError):
        raise misfit from None
    if exact.dtype.kind not in "fiub" or (array.dtype.kind != "f" and (array != exact).any()):
        raise misfit
    return array
