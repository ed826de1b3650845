"""The `optimize` stage: the exact simplifications that LiteRT's converters leave undone."""

import copy
from collections import Counter

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.rewrites import Rule, apply
from gatecast_stages.litert.rewrites.prelu import fuse_prelu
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


class FuseActivation:
    """RELU(layer(x)) -> one op. An int8 model then spends no steps on the negative values."""

    _TAKERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "SUB", "MUL")

    def __init__(self) -> None:
        self._readers = Counter[int]()

    def __call__(
        self, model: Flatbuffer, op: Operator, producers: dict[int, Operator]
    ) -> list[Operator] | None:
        if model.type_of(op) not in ("RELU", "RELU6") or model.dtype(op.inputs[0]) != "float32":
            return None
        if not self._readers:
            self._readers.update(t for one in model.ops for t in one.inputs or ())
            self._readers.update(model.subgraph.outputs)
        layer = producers.get(op.inputs[0])
        if not layer or model.type_of(layer) not in self._TAKERS or self._readers[op.inputs[0]] > 1:
            return None
        if not layer.builtinOptions or layer.builtinOptions.fusedActivationFunction:
            return None
        fused, activation = copy.deepcopy(layer), model.type_of(op)
        fused.outputs, kinds = op.outputs, schema.ActivationFunctionType
        fused.builtinOptions.fusedActivationFunction = getattr(kinds, activation)
        return [fused]


def whole_pool_as_mean(
    model: Flatbuffer, op: Operator, _: dict[int, Operator]
) -> list[Operator] | None:
    """AVERAGE_POOL over a whole picture -> MEAN, which in int8 has its own range and is quick."""
    if model.type_of(op) != "AVERAGE_POOL_2D" or model.dtype(op.inputs[0]) != "float32":
        return None
    pool, sides = op.builtinOptions, model.shape(op.inputs[0])[1:3]
    whole = sides == (pool.filterHeight, pool.filterWidth)
    if not whole or model.shape(op.outputs[0])[1:3] != (1, 1) or pool.fusedActivationFunction:
        return None
    inputs = [op.inputs[0], model.add_constant("axes", np.array([1, 2], np.int32))]
    return [model.make_op("MEAN", inputs, op.outputs, schema.ReducerOptionsT(keepDims=True))]


def run(job: Job[OptimizeOptions]) -> Product:
    rules: list[Rule] = [fuse_prelu, FuseActivation(), pad_pool_with_zeros, merge_transposes]
    return apply(job, [*rules, whole_pool_as_mean], unpack=False)
