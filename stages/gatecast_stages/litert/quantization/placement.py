"""Decides which ops of a static model compute on integers."""

import numpy as np

from gatecast_stages.graph import Graph, Op, Recipe
from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.quantization import kernels
from gatecast_stages.litert.quantization.kernels import COPYING, JOINING, LAST_RESORT, LAYERS, Grid
from gatecast_stages.quantization.exclusions import joined_to, must_be_integer

_KNOWN = {*LAYERS, *COPYING, *JOINING, *kernels.SQUASHING, *kernels.RESCALING, *LAST_RESORT}


def integer_ops(model: Flatbuffer, graph: Graph, recipe: Recipe) -> set[str]:
    """Names the ops that have an integer kernel and gain from it."""
    needed = must_be_integer(graph, recipe.options)
    names = {
        op.name
        for op, raw in zip(graph.ops, model.ops, strict=True)
        if op.name not in recipe.float_ops
        and (op.name in needed or op.type not in LAST_RESORT or _has_weights(graph, op))
        and _has_kernel(model, raw, recipe)
    }
    names -= _only_rounding(graph, names, needed)
    anchors = [op for op in graph.ops if op.name in needed or _has_weights(graph, op)]
    return joined_to(graph, anchors, names)


def _has_kernel(model: Flatbuffer, op: Operator, recipe: Recipe) -> bool:
    type, wide = model.type_of(op), recipe.options.activations == "int16"
    if type not in _KNOWN or (wide and type in kernels.ONLY_8_BITS):
        return False
    inputs = [t for t in op.inputs if t >= 0 and model.dtype(t) == "float32"]
    if not inputs or any(model.dtype(t) != "float32" for t in op.outputs):
        return False
    if type in LAYERS:
        parameters = (t for t in (op.inputs[1], *op.inputs[LAYERS[type].bias :]) if t >= 0)
        if not all(t in inputs and model.is_constant(t) for t in parameters):
            return False
    if type == "DIV" and not _never_zero(model, op.inputs[1]):
        return False
    return all(
        np.isfinite(model.constant(t)).all()
        if model.is_constant(t)
        else model.name(t) in recipe.ranges
        for t in (*inputs, *op.outputs)
    )


def _never_zero(model: Flatbuffer, tensor: int) -> bool:
    """Whether no value rounds to zero. An integer DIV stops the run when it meets one."""
    if not model.is_constant(tensor) or not np.isfinite(values := model.constant(tensor)).all():
        return False
    return bool(np.abs(values).min() > Grid.spanning(values.min(), values.max(), "int8").step)


def _only_rounding(graph: Graph, names: set[str], needed: set[str]) -> set[str]:
    """Finds the ops at the edge of a float part that would put unlike values on one grid.

    A detector's boxes and scores, or the two states of an LSTM, lose nothing by being joined after
    they are widened, or by being split before they are rounded.
    """
    free, types = names - needed, COPYING | JOINING
    moving = [op for op in graph.ops if op.name in free and op.type in types]
    leaving: set[str] = set()
    for op in reversed(moving):
        readers = (reader.name for name in op.outputs for reader in graph.consumers[name])
        if all(reader in leaving or reader not in names for reader in readers):
            leaving.add(op.name)
    found: set[str] = set()
    for op in moving:
        producers = map(graph.producers.get, op.inputs)
        fed = any(one and one.name in names and one.name not in found for one in producers)
        if op.name in leaving:
            is_float = op.type in JOINING or not fed
        else:
            is_float = op.type in kernels.SELECTING and not fed
        if is_float and not _has_weights(graph, op):
            found.add(op.name)
    return found


def _has_weights(graph: Graph, op: Op) -> bool:
    if op.type.startswith("GATHER"):
        table = graph.tensors[op.inputs[0]]
        return table.constant and len(table.shape or ()) > 1
    return op.type in (*LAYERS, "BATCH_MATMUL") and graph.tensors[op.inputs[1]].constant
