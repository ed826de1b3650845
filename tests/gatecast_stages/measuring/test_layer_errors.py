import numpy as np
import pytest

from gatecast.workflows.compare import compare
from gatecast_stages.graph import Graph, Op
from gatecast_stages.measuring.layer_errors import (
    WORST_DB,
    channel_products,
    charged_to_origins,
    charged_to_weights,
    decibels,
)
from gatecast_stages.messages.measurements import LayerError
from tests.support.models import OnnxBuilder


def test_rescaled_and_appended_channels_are_no_error_but_noise_is():
    random = np.random.default_rng(0)
    expected = random.standard_normal((2, 3, 20, 20))
    noisy = expected + 0.1 * random.standard_normal(expected.shape)
    rescaled = noisy * np.array([6, 1, 0.2]).reshape(3, 1, 1)
    products = channel_products(expected, np.pad(rescaled, [(0, 0), (0, 1), (0, 0), (0, 0)]), 1)
    assert decibels(products, rescaled=True) == pytest.approx(20, abs=0.5)
    assert decibels(products, rescaled=False) < 0
    assert decibels(channel_products(expected, -expected, 1), rescaled=True) < 0
    assert decibels(channel_products(expected, expected * np.nan, 1), rescaled=True) == WORST_DB
    assert channel_products(expected, expected[:, :2], 1) is None


def cause_with(project, layers):
    """Compares two models that differ in the offset of their first op, which `layers` follow."""
    for name, offset in (("right", -9), ("wrong", -8.5)):
        net = OnnxBuilder(1, 64)
        y = layers(net, net.op("Add", net.input, np.float32(offset)))
        net.save(project.folder / f"{name}.onnx", y, 1, 64)
    models = (project.folder / f"{name}.onnx" for name in ("right", "wrong"))
    return compare(*models, {"latency": "off", "reproducer": "off"}).cause


def test_a_sigmoid_is_not_blamed_for_the_error_in_its_logits(project):
    cause = cause_with(project, lambda net, x: net.op("Sigmoid", x))
    assert cause.endswith('Most is lost in "add0" (Add, 55 dB)')


def test_noise_that_is_scaled_to_nothing_is_not_blamed(project):
    def with_noise(net, x):
        return net.op("Add", x, net.op("Mul", net.op("RandomNormalLike", x), np.float32(0)))

    assert cause_with(project, with_noise).endswith('Most is lost in "add0" (Add, 55 dB)')


def test_an_op_that_stays_float_is_not_blamed_for_the_rounding_of_weights(project):
    net = OnnxBuilder(1, 256)
    weights = net.normal(256, 256)
    samples = 1 + 0.01 * np.random.default_rng(0).standard_normal((24, 256), np.float32)
    np.save(project.folder / "samples.npy", samples)
    centred = net.op("Sub", net.op("MatMul", net.input, weights), weights.sum(axis=0))
    net.save(project.folder / "net.onnx", centred, 1, 256)
    config = "model: net.onnx\ndata: {calibration: samples.npy}\ntargets: [onnx-dynamic]\n"
    stage = project.run(config + "gate: {latency: off, repair: false}").builds[0].decisive
    assert 'Most is lost in "matmul0" (MatMul' in stage.cause
    assert "Sub" not in stage.cause


def test_an_op_that_moves_values_or_is_fused_is_charged_to_what_chose_the_range():
    ops = (
        Op("slice", "STRIDED_SLICE", "other", ("state",), ("a",)),
        Op("reshape", "RESHAPE", "reshape", ("a",), ("b",)),
        Op("conv", "Conv", "conv", ("b",), ("c",)),
        Op("relu", "Relu", "relu", ("c",), ("d",)),
        Op("split", "Split", "other", ("d",), ("y",)),
    )
    lost = {"reshape": 20, "relu": 6, "split": 9}
    errors = [LayerError(name=name, type="", sqnr_db=0, lost_db=db) for name, db in lost.items()]
    charged = charged_to_origins(Graph(ops, {}, ("state",), ("y",)), errors)
    found = [(error.name, error.type, error.lost_db) for error in charged]
    assert found == [("state", "input", 20), ("conv", "Conv", 9)]


def test_an_error_that_arrives_through_indices_is_charged_to_the_weights_before_them():
    ops = (
        Op("conv", "Conv", "conv", ("x",), ("a",)),
        Op("bins", "ArgMax", "other", ("a",), ("b",)),
        Op("pick", "Gather", "other", ("x", "b"), ("c",)),
        Op("sub", "Sub", "other", ("c",), ("y",)),
    )
    errors = [
        LayerError(name="conv", type="Conv", sqnr_db=30, lost_db=10),
        LayerError(name="sub", type="Sub", sqnr_db=5, lost_db=25),
    ]
    (error,) = charged_to_weights(Graph(ops, {}, ("x",), ("y",)), errors)
    assert (error.name, error.lost_db) == ("conv", 35)
