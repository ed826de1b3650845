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


def test_state_in_a_variable_is_refused_with_the_cut_that_carries_it(shop):
    net = LiteRtBuilder(1, 4)
    model, name = net.model, schema.VarHandleOptionsT(b"", b"total")
    handle = model.add_tensor("handle", (), "resource")
    model.ops.append(model.make_op("VAR_HANDLE", [], [handle], name))
    model.ops.append(model.make_op("ASSIGN_VARIABLE", [handle, net.input], []))
    total = net.op("ADD", net.op("READ_VARIABLE", handle, shape=(1, 4)), net.input)
    model.ops.append(model.make_op("ASSIGN_VARIABLE", [handle, total], []))
    net.save(shop.folder / "streaming.tflite", net.op("TANH", total))
    config = "model: streaming.tflite\ntargets: [onnx]"
    (refused,) = shop.build(config)
    (built,) = shop.passed(f"{config}\n{refused.result.message.partition('config:')[2]}")
    state, x = np.float32([[1, 2, 3, 4]]), np.full((1, 4), 0.5, np.float32)
    y, carried = infer(built.model.path, state, x)
    np.testing.assert_allclose([y, carried], [np.tanh(state + x), state + x], atol=1e-5)
