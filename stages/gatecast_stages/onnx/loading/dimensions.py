"""Gives free dimensions names that mean something.

Runtimes and optimizers take two axes of one name to have one size. Makers write "?" on every axis.
"""

import re
from collections import Counter

import onnx_ir as ir

from gatecast_stages.onnx.model import infer_shapes
from gatecast_stages.sources.signature import free_dim_name

_PLACEHOLDER = re.compile(r"[\W_]*|-\d+|none|null|unk(nown)?|dyn(amic)?", re.IGNORECASE)
_RECURRENT = ("LSTM", "GRU", "RNN")


def tidy_dimensions(model: ir.Model) -> None:
    """Works in place, on a model whose inputs all have a shape."""
    shapes = [(v, list(v.shape or ())) for v in model.graph.inputs if not v.is_initializer()]
    users = Counter(name for _, dims in shapes for name in set(map(_name, dims)))
    doubled = {
        name
        for _, dims in shapes
        for name, count in Counter(map(_name, dims)).items()
        # An attention mask has the length of another input twice, and means it.
        if name and count > 1 and (users[name] == 1 or name == _name(dims[0]))
    }
    batch = next(filter(None, (_batch_of(value, dims, doubled) for value, dims in shapes)), None)
    for value, dims in shapes:
        value.shape = ir.Shape(_input_dims(dims, doubled, batch))
    for graph in model.graphs():
        for value in (*graph.outputs, *(value for node in graph for value in node.outputs)):
            if value.shape is not None and not value.is_graph_input():
                value.shape = ir.Shape([None if _misleads(d, doubled) else d for d in value.shape])


def correct_outputs(model: ir.Model) -> None:
    """Replaces each declared output shape that the graph contradicts.

    A runtime only warns of one. An optimizer believes it, and drops the Reshape that gave it.
    """
    blank = model.clone()
    for value in (value for node in blank.graph for value in node.outputs):
        value.shape = None
    infer_shapes(blank)
    for value, inferred in zip(model.graph.outputs, blank.graph.outputs, strict=True):
        if value.shape is None or (found := _inferred_shape(inferred)) is None:
            continue
        pairs = zip(value.shape, found, strict=False)
        differs = any(not (_is_free(a) or _is_free(b)) and a != b for a, b in pairs)
        if differs or len(value.shape) != len(found):
            value.shape = ir.Shape([None if _is_free(dim) else dim for dim in found])


def _inferred_shape(value: ir.Value) -> ir.Shape | None:
    """Before opset 14, inference does not count the sizes that a Reshape is given at run time."""
    node = value.producer()
    if value.shape is not None or not node or node.op_type != "Reshape":
        return value.shape
    sizes = node.inputs[1].shape if node.inputs[1:] and node.inputs[1] else None
    count = sizes[0] if sizes else None
    return ir.Shape([None] * count) if isinstance(count, int) else None


def _batch_of(value: ir.Value, dims: list[int | ir.SymbolicDim], doubled: set[str]) -> str | None:
    """Names an input's free batch. A sequence that a recurrent layer reads has time before it."""
    layers = (node for node, place in value.uses() if place == 0 and node.op_type in _RECURRENT)
    axis = int(any(not layer.attributes.get_int("layout", 0) for layer in layers))
    if len(dims) <= axis or not _is_free(dims[axis]):
        return None
    return str(_input_dims(dims, doubled, None)[axis] or free_dim_name(axis))


def _input_dims(
    dims: list[int | ir.SymbolicDim], doubled: set[str], batch: str | None
) -> list[int | str | None]:
    named: list[int | str | None] = []
    for dim in dims:
        if isinstance(dim, int) and dim > 0:
            named.append(dim)
        else:
            named.append(None if (name := _name(dim)) in doubled and name in named else name)
    # A recurrent layer's state has its layers first, and then the batch of the other inputs.
    if batch and len(dims) == 3 and named[1] is None and not _is_free(dims[0]):
        named[1] = batch
    return named


def _is_free(dim: int | ir.SymbolicDim) -> bool:
    return not isinstance(dim, int) or dim < 1


def _name(dim: int | ir.SymbolicDim) -> str | None:
    name = None if isinstance(dim, int) else dim.value
    return None if name is None or _PLACEHOLDER.fullmatch(name) else name


def _misleads(dim: int | ir.SymbolicDim, doubled: set[str]) -> bool:
    return dim < 0 if isinstance(dim, int) else (name := _name(dim)) is None or name in doubled
