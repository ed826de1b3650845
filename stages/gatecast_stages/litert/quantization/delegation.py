"""Last changes to a static model, which keep its ops on XNNPACK's fast kernels.

They come after the ranges are set, so they do not hinder the search for accuracy.
"""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.rewrites import Producers, Rule, rewrite, short_rows
from gatecast_stages.litert.rewrites.narrow_convolutions import FoldPixels
from gatecast_stages.litert.rewrites.reshapes import mask_open_ends, skip_copies

_CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1")


def fit_to_delegate(model: Flatbuffer) -> None:
    rules: list[Rule] = [
        _clamp_by_adding,
        _pool_by_convolving,
        FoldPixels(),
        short_rows.FlattenPad(),
        short_rows.softmax_by_transposing,
        skip_copies,
        mask_open_ends,
    ]
    if rewrite(model, rules):
        model.prune()


def _clamp_by_adding(model: Flatbuffer, op: Operator, _: Producers) -> list[Operator] | None:
    """An int8 RELU -> x + 0 with that activation. XNNPACK has no int8 RELU of its own."""
    if (kind := model.type_of(op)) not in _CLAMPS or model.dtype(x := op.inputs[0]) != "int8":
        return None
    if not 2**-10 <= _step(model, x) / _step(model, op.outputs[0]) < 2**8:
        return None  # The reach of XNNPACK's sum.
    zero = _parameter(model, f"{model.name(x)}/zero", np.zeros(1, np.int8), _step(model, x))
    options = schema.AddOptionsT(getattr(schema.ActivationFunctionType, kind))
    return [model.make_op("ADD", [x, zero], op.outputs, options)]


def _pool_by_convolving(model: Flatbuffer, op: Operator, _: Producers) -> list[Operator] | None:
    """An int8 AVERAGE_POOL, which XNNPACK refuses -> a DEPTHWISE_CONV with equal weights."""
    if model.type_of(op) != "AVERAGE_POOL_2D" or model.dtype(x := op.inputs[0]) != "int8":
        return None
    pool, (_batch, *sides, depth) = op.builtinOptions, model.shape(x)
    window, strides = (pool.filterHeight, pool.filterWidth), (pool.strideH, pool.strideW)
    inside = pool.padding == schema.Padding.VALID or all(
        side and (side - 1) % stride + 1 >= span
        for side, span, stride in zip(sides, window, strides, strict=True)
    )
    if not inside or not depth:
        return None  # A window that reaches over the edge has fewer values to divide by.
    name, share = model.name(op.outputs[0]), 1 / (window[0] * window[1])
    ones = _parameter(model, f"{name}/weights", np.ones((1, *window, depth), np.int8), share)
    bias = _parameter(model, f"{name}/bias", np.zeros(depth, np.int32), share * _step(model, x))
    options = schema.DepthwiseConv2DOptionsT(
        schema.Padding.VALID, pool.strideW, pool.strideH, 1, pool.fusedActivationFunction
    )
    return [model.make_op("DEPTHWISE_CONV_2D", [x, ones, bias], op.outputs, options)]


def _step(model: Flatbuffer, tensor: int) -> float:
    return float(model.tensors[tensor].quantization.scale[0])


def _parameter(model: Flatbuffer, name: str, values: np.ndarray, step: float) -> int:
    tensor = model.add_constant(name, values)
    model.tensors[tensor].quantization = schema.QuantizationParametersT(
        scale=np.array([step], np.float32), zeroPoint=np.zeros(1, np.int64)
    )
    return tensor
