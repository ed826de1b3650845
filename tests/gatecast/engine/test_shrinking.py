"""A failed conversion's reproducer holds only the ops at fault."""

import numpy as np
import onnx
import pytest

from tests.support.models import OnnxBuilder

pytestmark = pytest.mark.long


def failing(project, middle):
    net = OnnxBuilder(1, 4, 6, 6, opset=26)
    x = middle(net, net.op("Relu", net.conv(net.op("Tanh", net.input), 4, 4)))
    net.save(project.folder / "net.onnx", net.op("Neg", net.op("Abs", x)), 1, 4, 6, 6)
    (build,) = project.run("model: net.onnx\ntargets: [litert]\ngate: {latency: off}").builds
    return build


def test_a_converter_that_breaks_is_given_one_op(project):
    build = failing(project, lambda net, x: net.op("Cast", net.op("BitCast", x, to=6), to=1))
    assert (build.status, build.stopped_at) == ("error", "convert")
    evidence = build.decisive.diagnosis
    part = onnx.load(evidence.reproducer / "before" / "model.onnx")
    assert [node.op_type for node in part.graph.node] == ["BitCast"]
    assert "only 1 of its ONNX ops (BitCast)" in evidence.counterfactuals[-1].finding


def test_changed_outputs_are_narrowed_down_too(project):
    """TFLiteConverter makes an infinite constant finite, so that zero times it is a number."""

    def middle(net, x):
        product = net.op("Mul", net.op("Sub", x, x), np.full(6, np.inf, np.float32))
        return net.op("Where", net.op("IsNaN", product), x, net.op("Sin", x))

    build = failing(project, middle)
    assert (build.status, build.stopped_at) == ("rejected", "convert-2")
    finding = build.decisive.diagnosis.counterfactuals[-1].finding
    assert "Mul" in finding
    assert "Conv" not in finding
