"""Graphs of any number of tiny ops, in the shapes that tools are slow on."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.models import LiteRtBuilder, OnnxBuilder

SHAPE = (1, 8, 2, 2)


def _chain(net, x):
    return net.op("Neg", net.op("Abs", x))


def _constants(net, x):
    return net.op("Relu", net.op("Add", x, net.normal(8, 1, 1, fan_in=1e5)))


def _residual(net, x):
    weights, bias = net.normal(8, 8, 1, 1, fan_in=1e7), net.normal(8, fan_in=1e7)
    scale, variance = 1 + net.normal(2, 8)
    y = net.op("BatchNormalization", net.op("Conv", x, weights, bias), scale, bias, bias, variance)
    return net.op("Add", x, net.op("Relu", y))


def _shape_arithmetic(net, x):
    batch = net.op("Gather", net.op("Shape", x), np.array(0))
    size = net.op("Concat", net.op("Unsqueeze", batch, [0]), [8, 2, 2], axis=0)
    return net.op("Neg", net.op("Identity", net.op("Reshape", x, size)))


def _unrolled(net, x):
    """Many ops read one tensor, as the steps of an unrolled loop do."""
    return net.op("Add", x, net.op("Mul", net.input, net.normal(1, fan_in=1e5)))


BLOCKS = {
    "chain": _chain, "constants": _constants, "residual": _residual, "shapes": _shape_arithmetic,
    "unrolled": _unrolled,
}  # fmt: skip


def long_onnx(path, block, nodes):
    net = OnnxBuilder(*SHAPE)
    x = net.conv(net.input, 8, 8)
    while len(net.graph) < nodes:
        x = BLOCKS[block](net, x)
    return net.save(path, x, *SHAPE)


def long_litert(path, nodes):
    net = LiteRtBuilder(1, 2, 2, 8)
    x, options = net.input, schema.Conv2DOptionsT(strideW=1, strideH=1)
    while len(net.model.ops) < nodes:
        weights, bias = net.normal(8, 1, 1, 8, fan_in=1e7), net.normal(8, fan_in=1e7)
        y = net.op("HARD_SWISH", net.op("CONV_2D", x, weights, bias, options=options))
        x = net.op("ADD", x, y, options=schema.AddOptionsT())
    return net.save(path, x)
