"""`optimize` leaves fewer ops, which compute the same."""

from types import SimpleNamespace

import numpy as np
import pytest

from gatecast_stages.litert import optimize
from gatecast_stages.litert.model import describe
from tests.gatecast_stages.litert.builtin_ops import SHAPE, options
from tests.support.models import LiteRtBuilder, infer

SAMPLE = np.random.default_rng(0).standard_normal(SHAPE).astype(np.float32)


def leaky(negative):
    def network(net, x):
        below = net.op("MUL", net.op("MUL", negative(net, x), net.normal(8)), np.float32([0.5]))
        return net.op("ADD", net.op("RELU", x), below)

    return network


def pooled(side):
    window = options("Pool2D", strideW=side, strideH=side, filterWidth=side, filterHeight=side)
    shape = (1, 4 // side, 4 // side, 8)
    return lambda net, x: net.op("AVERAGE_POOL_2D", x, shape=shape, options=window)


CASES = {
    "x - |x|": (leaky(lambda net, x: net.op("SUB", x, net.op("ABS", x))), {"PRELU"}),
    "min(x, 0)": (leaky(lambda net, x: net.op("MINIMUM", x, np.float32([0]))), {"PRELU"}),
    "relu(-x)": (leaky(lambda net, x: net.op("RELU", net.op("NEG", x))), {"PRELU"}),
    "min(x, 1)": (
        leaky(lambda net, x: net.op("MINIMUM", x, np.float32([1]))),
        {"MINIMUM", "MUL", "RELU", "ADD"},
    ),
    "an activation": (lambda net, x: net.op("RELU6", x), set()),
    "an activation beside a reader": (
        lambda net, x: net.op("SUB", net.op("RELU", x), x),
        {"RELU", "SUB"},
    ),
    "a whole pool": (pooled(4), {"MEAN"}),
    "a smaller pool": (pooled(2), {"AVERAGE_POOL_2D"}),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_left(tmp_path, case):
    net, (network, left) = LiteRtBuilder(*SHAPE), CASES[case]
    path = net.save(tmp_path / "net.tflite", network(net, net.conv(net.input, 8)))
    job = SimpleNamespace(model=SimpleNamespace(path=path), destination=tmp_path / "new.tflite")
    result = path if optimize.run(job).unchanged else job.destination
    assert set(describe(result).ops) == {"CONV_2D", *left}
    np.testing.assert_allclose(infer(result, SAMPLE)[0], infer(path, SAMPLE)[0], atol=1e-5)
