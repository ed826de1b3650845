"""Embedding tables, tied weights and recurrent layers in ONNX."""

import numpy as np
import onnx_ir as ir
import pytest

from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.onnx.runner import OnnxRunner
from tests.support.models import OnnxBuilder, infer
from tests.support.stages import described, quantized, staged

WORDS, WIDTH = 2000, 64
IDS = np.random.default_rng(0).integers(0, WORDS, (20, 8))


def language_model(path, head):
    net = OnnxBuilder(8)
    net.input.dtype = ir.DataType.INT64
    table = net.constant(weights := net.normal(WORDS, WIDTH))
    x = net.op("Tanh", net.op("Gather", table, net.input))
    heads = {
        "transposed": lambda: net.op("MatMul", x, net.op("Transpose", table, perm=[1, 0])),
        "copied": lambda: net.op("MatMul", x, weights.T.copy()),
        "gemm": lambda: net.op("Gemm", x, table, transB=1),
        "own": lambda: net.op("MatMul", x, net.normal(WIDTH, 10)),
    }
    return net.save(path, heads[head]())


def assert_close(path, other, x):
    (expected,), (found,) = infer(path, x), infer(other, x)
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("mode", ["static", "dynamic", "weight-only"])
@pytest.mark.parametrize("head", ["transposed", "copied", "gemm", "own"])
def test_a_table_is_stored_once_and_in_one_byte(tmp_path, head, mode):
    np.save(tmp_path / "ids.npy", IDS)
    optimized, _ = staged(path := language_model(tmp_path / "m.onnx", head), "optimize")
    assert optimized.stat().st_size < 4.2 * WORDS * WIDTH
    result = quantized(optimized, tmp_path / "ids.npy", mode=mode)
    assert result.stat().st_size < 1.3 * WORDS * WIDTH
    assert_close(path, result, IDS[0])
    executed = OnnxRunner(result, RuntimeSettings()).execution().ops
    assert "Transpose" not in executed
    assert executed.keys().isdisjoint({"MatMul", "Gemm"})


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_weights_are_integers_in_dynamic_mode(tmp_path, kind, gates):
    net = OnnxBuilder(5, 1, 32)
    weights = (net.normal(1, gates * 32, 32) for _ in range(2))
    path = net.save(tmp_path / "m.onnx", net.op(kind, net.input, *weights, hidden_size=32))
    result = quantized(path, mode="dynamic")
    largest = described(result).weights[0]
    assert largest.dtype == "int8"
    assert largest.values >= 2 * gates * 32 * 32
    assert_close(path, result, net.normal(5, 1, 32, fan_in=2))


@pytest.mark.parametrize("dilation", [1, 2])
def test_a_pool_with_dilations_loads(tmp_path, dilation):
    net = OnnxBuilder(1, 4, 8, 8)
    settings = {"kernel_shape": [2, 2], "dilations": [dilation] * 2}
    x = net.op("AveragePool", net.conv(net.input, 4, 4), **settings)
    path = net.save(tmp_path / "m.onnx", net.conv(x, 4, 4))
    np.save(tmp_path / "x.npy", samples := net.normal(4, 4, 8, 8, fan_in=2))
    assert_close(path, quantized(path, tmp_path / "x.npy"), samples[:1])
