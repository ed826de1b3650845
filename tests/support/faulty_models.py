"""Small real models with one thing wrong, by a margin that no load can hide."""

import numpy as np
import onnx_ir as ir

from tests.support.models import LiteRtBuilder, OnnxBuilder


def onnx_model(path, fault=None, batch=1):
    net = OnnxBuilder(batch, 8, 32, 32)
    x = net.op("Relu", net.conv(net.input, 8, 8))
    x = net.op("Relu", net.conv(x, 8, 8))
    x = fault(net, x) if fault else x
    return net.save(path, net.head(x, 8), batch, 10)


def litert_model(path, fault=None, batch=1):
    net = LiteRtBuilder(batch, 32, 32, 16)
    x = net.conv(net.depthwise(net.conv(net.input, 16, size=1)), 16, size=1, relu=True)
    return net.save(path, net.head(fault(net, x) if fault else x))


def powers_of_one(net, x):
    for _ in range(40):
        x = net.op("Pow", x, np.ones(32, np.float32))
    return x


def hard_swishes(net, x):
    for _ in range(3):
        x = net.conv(net.op("HARD_SWISH", x), 16, size=1)
    return x


def endless_loop(net, x):
    turn, go = ir.val("turn", ir.DataType.INT64, ()), ir.val("go", ir.DataType.BOOL, ())
    carried = ir.val("carried", ir.DataType.FLOAT)
    nodes = [
        ir.node("Identity", [go], outputs=[ir.val("again", ir.DataType.BOOL, ())]),
        ir.node("Abs", [carried], outputs=[ir.val("next", ir.DataType.FLOAT)]),
    ]
    body = ir.Graph([turn, go, carried], [n.outputs[0] for n in nodes], nodes=nodes, name="body")
    return net.op("Loop", np.array(2**62), np.array(True), x, body=body)
