"""An Elu before a pool, and between integers. `test_rewrites.py` has the Elu alone."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from gatecast_stages.onnx.rewrites import elu
from tests.support.models import OnnxBuilder, infer
from tests.support.project import passed


@pytest.mark.parametrize(
    ("alpha", "shared", "order"),
    [
        (1.0, False, ["MaxPool", "Exp"]),
        (2.0, False, ["MaxPool", "Elu"]),
        (-1.0, False, ["Elu", "MaxPool"]),
        (1.0, True, ["Exp", "MaxPool"]),
    ],
)
def test_the_pool_goes_first_where_that_is_exact_and_saves_work(tmp_path, alpha, shared, order):
    net = OnnxBuilder(1, 4, 8, 8)
    active = net.op("Elu", net.input, alpha=alpha)
    result = net.op("MaxPool", active, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    if shared:
        result = net.op("Add", result, net.op("GlobalAveragePool", active))
    source, path = net.save(tmp_path / "a.onnx", result, 1, 4, 4, 4), tmp_path / "b.onnx"
    if elu.run(SimpleNamespace(model=SimpleNamespace(path=source), destination=path)).unchanged:
        path = source
    assert [node.op_type for node in onnx.load(path).graph.node if node.op_type in order] == order
    x = np.random.default_rng(0).standard_normal((1, 4, 8, 8), np.float32) - 1
    np.testing.assert_allclose(infer(path, x)[0], infer(source, x)[0], atol=1e-6)


def test_an_opset_whose_min_does_not_broadcast_keeps_its_elu(tmp_path):
    net = OnnxBuilder(1, 8, opset=7)
    source = net.save(tmp_path / "a.onnx", net.op("Elu", net.input), 1, 8)
    job = SimpleNamespace(model=SimpleNamespace(path=source), destination=tmp_path / "b.onnx")
    assert elu.run(job).unchanged


def elu_between_convolutions(project, gain):
    """The op types of the int8 model, and its relative error."""
    net = OnnxBuilder(1, 4, 8, 8)
    x = net.op("Elu", net.op("Conv", net.input, gain * net.normal(8, 4, 1, 1)))
    source = net.save(
        project.folder / "a.onnx", net.op("Conv", x, net.normal(8, 8, 1, 1)), 1, 8, 8, 8
    )
    project.samples("samples.npy", 24, 4, 8, 8)
    config = "model: a.onnx\ndata: {calibration: samples.npy}\ntargets: [onnx-int8]\n"
    build = passed(project.run(config + "gate: {latency: off, repairs: [vectorise-elu]}"))
    ops = {node.op_type for node in onnx.load(build.artifact).graph.node}
    x = np.load(project.folder / "samples.npy")[:1]
    expected = infer(source, x)[0]
    return ops, np.linalg.norm(infer(build.artifact, x)[0] - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("gain", [1, 200])
def test_an_elu_between_integers_needs_only_an_exp_in_float(project, gain):
    """At the larger gain, the Exp overflows."""
    ops, error = elu_between_convolutions(project, gain)
    assert ops & {"Exp", "Min", "Max", "Sub"} == {"Exp"}
    assert error < 0.06


def test_faint_values_keep_their_precision(project):
    """The short form would round all that is below zero to steps of 1/255."""
    assert elu_between_convolutions(project, 0.002)[1] < 0.06
