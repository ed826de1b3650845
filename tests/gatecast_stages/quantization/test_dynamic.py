"""Dynamic quantization gives what ONNX Runtime's own quantizer gives, on the same kernels."""

from collections import Counter

import numpy as np
import onnx_ir as ir
import pytest
from onnxruntime.quantization import quantize_dynamic

from gatecast_stages.graph import Recipe
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.onnx.model import read_for_editing, write
from gatecast_stages.onnx.quantization.dynamic import quantize_dynamically
from gatecast_stages.onnx.runner import OnnxRunner
from gatecast_stages.options.quantize import QuantizeOptions
from tests.support.models import OnnxBuilder, infer

SHAPE = (2, 6, 16)


def shared_input_and_weight(net, x):
    weight = net.constant(net.normal(16, 16))
    one, other = net.op("MatMul", x, weight), net.op("MatMul", x, net.normal(16, 16))
    return net.op("MatMul", net.op("Mul", one, other), weight)


def gemms(net, x):
    rows = net.op("Reshape", x, np.array([12, 16]))
    rows = net.op("Gemm", rows, net.normal(9, 16), net.normal(9), transB=1)
    return net.op("Gemm", net.op("Gemm", rows, net.normal(9, 7)), net.normal(7, 5), alpha=0.5)


def embedding(net, x):
    return net.op("Tanh", net.op("Gather", net.normal(16, 8), net.op("ArgMax", x, axis=2)))


def attention(net, x):
    y = net.op("Attention", x, net.normal(16, 48), net.normal(48), num_heads=2)
    y.producer().domain, net.graph.opset_imports["com.microsoft"] = "com.microsoft", 1
    return y


def lstm(net, x):
    weights = (net.normal(2, 20, 16), net.normal(2, 20, 5), net.normal(2, 40))
    return net.op("LSTM", x, *weights, hidden_size=5, direction="bidirectional")


def branch(net, x):
    def body(name):
        weight = net.constant(net.normal(16, 4))
        node = ir.node("MatMul", [x, weight], outputs=[ir.val(name, ir.DataType.FLOAT)])
        return ir.Graph([], node.outputs, nodes=[node], name=name)

    positive = net.op("Greater", net.op("ReduceSum", x, keepdims=0), np.float32(0))
    return net.op("If", positive, then_branch=body("one"), else_branch=body("other"))


def convolution(net, x):
    return net.op("Conv", x, net.normal(4, 6, 3), net.normal(4), pads=[1, 1])


def quantized(path, **options):
    model = read_for_editing(path)
    quantize_dynamically(model, Recipe(QuantizeOptions(mode="dynamic", **options), {}, frozenset()))
    write(model, destination := path.with_stem("ours"))
    return destination


@pytest.mark.parametrize("hardware", ["portable", "host"])
@pytest.mark.parametrize(
    "layer", [shared_input_and_weight, gemms, embedding, attention, lstm, branch, convolution]
)
def test_it_matches_the_stock_quantizer(tmp_path, layer, hardware):
    net = OnnxBuilder(*SHAPE)
    path = net.save(tmp_path / "net.onnx", layer(net, net.input))
    ours, stock = quantized(path, hardware=hardware), tmp_path / "stock.onnx"
    settings = {"EnableSubgraph": True, "DefaultTensorType": 1}
    quantize_dynamic(
        path, stock, per_channel=True, reduce_range=hardware == "portable", extra_options=settings
    )
    x = net.normal(*SHAPE, fan_in=2)
    found, expected, exact = (infer(model, x)[0] for model in (ours, stock, path))
    if hardware == "portable":  # Without VNNI, both quantizers' 8-bit weights overflow.
        assert 0 < np.abs(found - exact).max() < 0.05 * np.abs(exact).max()
    np.testing.assert_allclose(found, expected, atol=1e-4)
    one, other = (OnnxRunner(model, RuntimeSettings()).execution().ops for model in (ours, stock))
    assert not Counter(one) - Counter(other)


def test_a_table_with_infinities_stays_float(tmp_path):
    net = OnnxBuilder(*SHAPE)
    mask = np.triu(np.full((16, 16), -np.inf, np.float32), 1)
    path = net.save(tmp_path / "net.onnx", net.op("Gather", mask, net.op("ArgMax", net.input)))
    x = net.normal(*SHAPE)
    np.testing.assert_array_equal(infer(quantized(path), x)[0], infer(path, x)[0])
