"""Pools, in the forms that XNNPACK takes and runs fastest."""

import copy

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.rewrites import Producers
from gatecast_stages.litert.rewrites.tape import tape_at

_WIDE = 5


def pad_pool_with_zeros(
    model: Flatbuffer, op: Operator, producers: Producers
) -> list[Operator] | None:
    """MAX_POOL(PADV2(x, -inf)) -> MAX_POOL(PAD(x)) where x >= 0. XNNPACK refuses PADV2."""
    pad = producers.get(op.inputs[0]) if model.type_of(op) == "MAX_POOL_2D" else None
    if not pad or model.type_of(pad) != "PADV2" or model.dtype(pad.inputs[0]) != "float32":
        return None
    x, widths, value = pad.inputs
    if x not in producers or not model.is_non_negative(producers[x]):
        return None
    if not model.is_constant(value) or not model.is_constant(widths):
        return None
    pool, added = op.builtinOptions, model.constant(widths)
    window = min(pool.filterHeight, pool.filterWidth)
    own = (
        0 if pool.padding == schema.Padding.VALID else max(pool.filterHeight, pool.filterWidth) // 2
    )
    if model.constant(value).item() > 0 or added.max() + own >= window or added[[0, 3]].any():
        return None  # Some window could hold nothing but padding.
    padded = model.add_tensor(model.name(pad.outputs[0]), model.shape(pad.outputs[0]))
    op.inputs = [padded]
    return [model.make_op("PAD", [x, widths], [padded], schema.PadOptionsT()), op]


def whole_pool_as_mean(model: Flatbuffer, op: Operator, _: Producers) -> list[Operator] | None:
    """AVERAGE_POOL over a whole picture -> MEAN, which in int8 has its own range and is quick."""
    if model.type_of(op) != "AVERAGE_POOL_2D" or model.dtype(op.inputs[0]) != "float32":
        return None
    pool, sides = op.builtinOptions, model.shape(op.inputs[0])[1:3]
    whole = sides == (pool.filterHeight, pool.filterWidth)
    if not whole or model.shape(op.outputs[0])[1:3] != (1, 1) or pool.fusedActivationFunction:
        return None
    inputs = [op.inputs[0], model.add_constant("axes", np.array([1, 2], np.int32))]
    return [model.make_op("MEAN", inputs, op.outputs, schema.ReducerOptionsT(keepDims=True))]


def split_wide_pool(model: Flatbuffer, op: Operator, _: Producers) -> list[Operator] | None:
    """A k x k MAX_POOL at every pixel -> one down and one across, which read 2k values."""
    pool = op.builtinOptions
    if model.type_of(op) != "MAX_POOL_2D" or pool.padding != schema.Padding.SAME:
        return None
    if max(pool.strideH, pool.strideW) > 1 or min(pool.filterHeight, pool.filterWidth) < _WIDE:
        return None
    tape, (x,) = tape_at(model, op), op.inputs
    for side in ("filterWidth", "filterHeight"):
        setattr(line := copy.copy(pool), side, 1)
        x = tape.like(op.outputs[0], "MAX_POOL_2D", [x], tape.shape(x), line)
    return tape.replacing(op, x)
