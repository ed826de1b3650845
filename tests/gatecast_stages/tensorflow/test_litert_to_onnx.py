import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.models import LiteRtBuilder, infer


def test_a_dense_layer_that_flattens_its_input_keeps_its_bias(shop):
    net = LiteRtBuilder(1, 2, 3, 4)
    weights, bias = net.normal(5, 24, fan_in=24), np.arange(1, 6, dtype=np.float32)
    options = schema.FullyConnectedOptionsT()
    scores = net.op("FULLY_CONNECTED", net.input, weights, bias, shape=(1, 5), options=options)
    net.save(shop.folder / "flattening.tflite", scores)
    (built,) = shop.passed("model: flattening.tflite\ntargets: [onnx]")
    x = np.random.default_rng(0).standard_normal((1, 2, 3, 4), np.float32)
    expected = x.reshape(1, -1) @ weights.T + bias
    np.testing.assert_allclose(infer(built.model.path, x)[0], expected, atol=1e-5)
