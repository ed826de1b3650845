"""Reads and replaces the parameters of LiteRT convolutions and dense layers."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.graph import Layer, Rescale, Window
from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.model import op_name

_DEPTHWISE = "DEPTHWISE_CONV_2D"
_NARROW = 16
"""Up to so many channels, XNNPACK's dense kernel scales them sooner than its depthwise one."""


def read_layer(model: Flatbuffer, op: Operator) -> Layer | None:
    kind = model.type_of(op)
    parameters = [index for index in op.inputs[1:] if index >= 0]
    if kind not in ("CONV_2D", _DEPTHWISE, "FULLY_CONNECTED") or not all(
        model.is_constant(index) and model.dtype(index) == "float32" for index in parameters
    ):
        return None
    stored = model.constant(parameters[0])
    if stored.shape[-1] != model.shape(op.inputs[0])[-1]:
        return None  # Grouped, multiplying its channels, or flattening its input.
    by_tap = stored.reshape(len(stored), -1, stored.shape[-1])
    weights = by_tap.transpose((2, 0, 1) if kind == _DEPTHWISE else (0, 2, 1))
    bias = model.constant(parameters[1]) if parameters[1:] else np.zeros(len(weights), np.float32)
    return Layer(weights, bias)


def read_window(model: Flatbuffer, op: Operator) -> Window | None:
    kind, options = model.type_of(op), op.builtinOptions
    if kind in ("CONV_2D", _DEPTHWISE):
        size = model.tensors[op.inputs[1]].shape[1:3]
        dilation = (options.dilationHFactor, options.dilationWFactor)
    elif kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        size, dilation = (options.filterHeight, options.filterWidth), (1, 1)
    else:
        return None
    before = None if options.padding == schema.Padding.SAME else (0, 0)
    return Window(size, (options.strideH, options.strideW), dilation, before)


def write_layer(model: Flatbuffer, op: Operator, layer: Layer) -> None:
    """Replace a layer's parameters with new constants, since the old ones may be shared."""
    by_tap = layer.weights.transpose((1, 2, 0) if model.type_of(op) == _DEPTHWISE else (0, 2, 1))
    weights = by_tap.reshape(model.tensors[op.inputs[1]].shape)
    op.inputs[1:] = [
        model.add_constant(f"{op_name(model, op)}/{role}", array.astype(np.float32))
        for role, array in (("weights", weights), ("bias", layer.bias))
    ]


def add_rescale(model: Flatbuffer, op: Operator, rescale: Rescale) -> None:
    """Scale channels by a depthwise convolution, which is exact in int8 as a MUL is not.

    For few channels it is a dense one, with the factors on its diagonal. Where `op` only adds a
    number, as a hard-swish's gate does, the convolution takes its place.
    """
    position = [model.name(index) for index in op.inputs].index(rescale.tensor)
    source, factors = op.inputs[position], rescale.factors.astype(np.float32)
    if len(factors) <= _NARROW:
        kind, kernel = "CONV_2D", np.diag(factors)[:, None, None]
        options = schema.Conv2DOptionsT(strideW=1, strideH=1)
    else:
        kind, kernel = _DEPTHWISE, factors.reshape(1, 1, 1, -1)
        options = schema.DepthwiseConv2DOptionsT(strideW=1, strideH=1, depthMultiplier=1)
    bias, place = np.zeros_like(factors), model.ops.index(op)
    shifts = model.type_of(op) == "ADD" and model.is_constant(op.inputs[1 - position])
    if shifts and (shift := model.constant(op.inputs[1 - position])).size == 1:
        bias += shift.item()
        options.fusedActivationFunction = op.builtinOptions.fusedActivationFunction
        output = model.ops.pop(place).outputs[0]
    else:
        op.inputs[position] = output = model.add_tensor(rescale.name, model.shape(source))
    weights = model.add_constant(f"{rescale.name}/weights", kernel)
    inputs = [source, weights, model.add_constant(f"{rescale.name}/bias", bias)]
    model.ops.insert(place, model.make_op(kind, inputs, [output], options))
