"""The parts of a concatenation share its range only where that loses nothing."""

import numpy as np
import pytest

from tests.support.models import OnnxBuilder
from tests.support.project import passed, stages

CONFIG = """
model: net.onnx
data: {calibration: samples.npy}
stages: [calibrate, {quantize: {remedies: {}}}]
gate: {latency: off, repair: false}
"""


def uneven(net, x, before, gain=1):
    factors = gain * np.geomspace(0.05, 1, 8, dtype=np.float32).reshape(8, 1, 1, 1)
    return net.op("Conv", x, factors * net.normal(8, before, 3, 3, fan_in=9 * before), pads=[1] * 4)


def relu_beside_a_signed_part(net, x):
    parts = net.op("Relu", uneven(net, x, 3)), uneven(net, x, 3)
    return net.conv(net.op("Concat", *parts, axis=1), 16, 8)


def one_part_in_two_joins(net, x):
    both, loud = (net.op("Relu", uneven(net, x, 3, gain)) for gain in (1, 10))
    first = net.conv(net.op("Concat", both, loud, axis=1), 16, 8)
    quiet = net.op("Relu", uneven(net, loud, 8, 0.05))
    second = net.conv(net.op("Concat", both, quiet, axis=1), 16, 8)
    return net.op("Add", net.conv(net.op("Relu", first), 8, 8), second)


@pytest.mark.parametrize("build", [relu_beside_a_signed_part, one_part_in_two_joins])
def test_nothing_is_clipped_and_no_relu_is_lost(project, build):
    net = OnnxBuilder(1, 3, 12, 12)
    net.save(project.folder / "net.onnx", build(net, net.input), 1, 8, 12, 12)
    project.samples("samples.npy", 24, 3, 12, 12)
    quantize = stages(passed(project.run(CONFIG)))["quantize"]
    assert quantize.fidelity["outputs"]["y"]["sqnr_db"] > 27
