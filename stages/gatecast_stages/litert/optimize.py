"""The `optimize` stage: the exact simplifications that LiteRT's converters leave undone."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.rewrites import apply
from gatecast_stages.options import OptimizeOptions
from gatecast_stages.stage import Job, Product


def pad_pool_with_zeros(
    model: Flatbuffer, op: Operator, producers: dict[int, Operator]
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


def merge_transposes(
    model: Flatbuffer, op: Operator, producers: dict[int, Operator]
) -> list[Operator] | None:
    """TRANSPOSE(TRANSPOSE(x)) -> one TRANSPOSE, and an op that reads a no-op one reads x."""

    def order(candidate: Operator | None) -> list[int] | None:
        if not candidate or model.type_of(candidate) != "TRANSPOSE":
            return None
        axes = (
            model.constant(candidate.inputs[1]) if model.is_constant(candidate.inputs[1]) else None
        )
        return None if axes is None else list(axes % len(axes))  # They may count from the end.

    changed = False
    for position, tensor in enumerate(op.inputs or ()):
        if (axes := order(producers.get(tensor))) and axes == sorted(axes):
            op.inputs[position], changed = producers[tensor].inputs[0], True
    if (second := order(op)) and (first := order(producers.get(op.inputs[0]))):
        merged = model.add_constant("order", np.array(first, np.int32)[second])
        op.inputs, changed = [producers[op.inputs[0]].inputs[0], merged], True
    return [op] if changed else None


def run(job: Job[OptimizeOptions]) -> Product:
    return apply(job, [pad_pool_with_zeros, merge_transposes], unpack=False)
