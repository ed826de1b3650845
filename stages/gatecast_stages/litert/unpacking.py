"""Expands float16 and sparse weights into the plain arrays that the runtime computes with."""

from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.runner import Array


def read_unpacked(path: Path) -> Flatbuffer:
    """Reads a model for a stage that has to see its weights. The outputs stay the same."""
    model = Flatbuffer.read(path)
    sparse = [t for t, tensor in enumerate(model.tensors) if tensor.sparsity is not None]
    for tensor in filter(model.is_constant, sparse):
        model.set_constant(tensor, _dense(model, tensor))
    kept = []
    for op in model.ops:
        if _unpacks(model, op):
            values = model.constant(op.inputs[0]).astype(model.dtype(op.outputs[0]))
            model.set_constant(op.outputs[0], values)
        else:
            kept.append(op)
    if sparse or len(kept) < len(model.ops):
        model.subgraph.operators = kept
        model.prune()
    return model


def _unpacks(model: Flatbuffer, op: Operator) -> bool:
    kind = model.type_of(op)
    widens = kind in ("DEQUANTIZE", "CAST") and model.dtype(op.inputs[0]) == "float16"
    return (
        (widens or kind == "DENSIFY")
        and model.is_constant(op.inputs[0])
        and op.outputs[0] not in model.subgraph.outputs
    )


def _dense(model: Flatbuffer, index: int) -> Array:
    """The format has one level for each axis, and then one for each axis of a block."""
    tensor = model.tensors[index]
    sparsity, rank = tensor.sparsity, len(tensor.shape)
    places = np.zeros((1, rank), np.int64)
    for axis, level in zip(sparsity.traversalOrder, sparsity.dimMetadata, strict=True):
        counts, positions = _children(level, len(places))
        places = places.repeat(counts, axis=0)
        column = axis if axis < rank else sparsity.blockMap[axis - rank]
        places[:, column] = places[:, column] * level.denseSize + positions
    stored = np.frombuffer(model.model.buffers[tensor.buffer].data, model.dtype(index))
    dense = np.zeros(tensor.shape, stored.dtype)
    dense[tuple(places.T)] = stored[: len(places)]
    return dense


def _children(level: Any, parents: int) -> tuple[Array, Array]:
    """How many entries each of the last level's has in this one, and where they lie."""
    if level.format == schema.DimensionType.DENSE:
        return np.full(parents, level.denseSize), np.tile(np.arange(level.denseSize), parents)
    segments = np.asarray(level.arraySegments.values, np.int64)
    return np.diff(segments), np.asarray(level.arrayIndices.values, np.int64)
