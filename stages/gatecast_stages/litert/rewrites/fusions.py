"""Ops that the layer beside them can do in passing."""

import copy

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.rewrites import Producers, Readers, produced_by, values_of


class FuseActivation:
    """RELU(layer(x)) -> one op. An int8 model then spends no steps on the negative values."""

    _TAKERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "SUB", "MUL")

    def __init__(self) -> None:
        self._readers = Readers()

    def __call__(
        self, model: Flatbuffer, op: Operator, producers: Producers
    ) -> list[Operator] | None:
        if model.type_of(op) not in ("RELU", "RELU6") or model.dtype(op.inputs[0]) != "float32":
            return None
        layer = produced_by(model, op.inputs[0], producers, *self._TAKERS)
        if not layer or len(self._readers.of(model, op.inputs[0])) > 1:
            return None
        if not layer.builtinOptions or layer.builtinOptions.fusedActivationFunction:
            return None
        fused, activation = copy.deepcopy(layer), model.type_of(op)
        fused.outputs, kinds = op.outputs, schema.ActivationFunctionType
        fused.builtinOptions.fusedActivationFunction = getattr(kinds, activation)
        return [fused]


def fuse_reordering(model: Flatbuffer, op: Operator, producers: Producers) -> list[Operator] | None:
    """CONV(GATHER(x, an order of its channels)) -> CONV(x), with the weights in that order."""
    if model.type_of(op) != "CONV_2D" or model.dtype(op.inputs[1]) != "float32":
        return None
    gather = produced_by(model, op.inputs[0], producers, "GATHER")
    if not gather or gather.builtinOptions.axis not in (3, -1):
        return None
    order, weights = (values_of(model, one.inputs[1], producers) for one in (gather, op))
    if order is None or weights is None or model.shape(gather.inputs[0])[-1] != weights.shape[3]:
        return None
    if not np.array_equal(np.sort(order), np.arange(weights.shape[3])):
        return None
    reordered = model.add_constant(model.name(op.inputs[1]), weights[..., np.argsort(order)])
    op.inputs[:2] = [gather.inputs[0], reordered]
    return [op]


def as_depthwise(model: Flatbuffer, op: Operator, producers: Producers) -> list[Operator] | None:
    """A CONV with a group for each channel -> DEPTHWISE_CONV, which every delegate knows."""
    if model.type_of(op) != "CONV_2D" or model.dtype(op.inputs[1]) != "float32":
        return None
    weights, depth = values_of(model, op.inputs[1], producers), model.shape(op.inputs[0])[-1:]
    if weights is None or not (weights.shape[3] == 1 < len(weights) and depth == (len(weights),)):
        return None
    kernel = model.add_constant(model.name(op.inputs[1]), weights.transpose(3, 1, 2, 0))
    options = schema.DepthwiseConv2DOptionsT(depthMultiplier=1)
    for field in vars(options).keys() & vars(op.builtinOptions).keys():
        setattr(options, field, getattr(op.builtinOptions, field))
    inputs = [op.inputs[0], kernel, *op.inputs[2:]]
    return [model.make_op("DEPTHWISE_CONV_2D", inputs, op.outputs, options)]
