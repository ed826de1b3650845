"""Cutting a graph at inner tensors, and fixing an input to a value."""

import numpy as np
import pytest

from gatecast_stages.errors import InputError
from tests.support.models import LiteRtBuilder, OnnxBuilder, infer
from tests.support.project import passed
from tests.support.stages import described, loaded, staged

X = np.linspace(-2, 2, 4, dtype=np.float32)[None]


def onnx_model(folder):
    net = OnnxBuilder(1, 4)
    net.graph.inputs.append(gain := type(net.input)(name="gain", type=net.input.type))
    gain.shape = net.input.shape
    (first := net.op("Mul", net.input, gain)).name = "first"
    (second := net.op("Relu", first)).name = "second"
    return net.save(folder / "m.onnx", net.op("Tanh", second), 1, 4)


def litert_model(folder):
    net = LiteRtBuilder(1, 4)
    net.model.subgraph.inputs.append(gain := net.model.add_tensor("gain", (1, 4)))
    second = net.op("RELU", first := net.op("MUL", net.input, gain))
    net.model.tensors[first].name, net.model.tensors[second].name = b"first", b"second"
    return net.save(folder / "m.tflite", net.op("TANH", second))


@pytest.fixture(params=[onnx_model, litert_model])
def model(request, tmp_path):
    return request.param(tmp_path)


@pytest.mark.parametrize(
    ("keys", "inputs", "expected"),
    [
        ({"outputs": ["second", "first"]}, ["x", "gain"], [X * X, X * X]),
        ({"inputs": {"first": {}}}, ["first"], [np.tanh(X.clip(0))]),
        ({"inputs": {"first": {}}, "outputs": ["second"]}, ["first"], [X.clip(0)]),
        ({"inputs": {"gain": {"value": -2}}, "outputs": ["first"]}, ["x"], [-2 * X]),
        ({"inputs": {"gain": {"value": [0, 0, 0, 1]}}}, ["x"], [np.tanh(X * [0, 0, 0, 1])]),
    ],
)
def test_the_part_computes_what_it_did_in_the_whole(model, keys, inputs, expected):
    path, _ = loaded(model, **keys)
    signature = described(path).signature
    assert [spec.name for spec in signature.inputs] == inputs
    assert [spec.name for spec in signature.outputs] == keys.get("outputs", ["y"])
    np.testing.assert_allclose(infer(path, *[X] * len(inputs)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"outputs": ["secnd"]}, 'Did you mean "second"'),
        ({"inputs": {"frist": {}}}, 'Did you mean "first"'),
        ({"inputs": {"second": {}}, "outputs": ["first"]}, 'no output is computed from "second"'),
        ({"inputs": {"gain": {"value": [1, 2]}}}, r"does not fit .* float32\[1, 4\]"),
        ({"inputs": {"gain": {"value": ["loud"]}}}, "does not fit"),
        ({"inputs": {"gain": {"value": 1}, "x": {"value": 1}}}, "nothing left to call"),
    ],
)
def test_a_cut_that_cannot_be_is_refused(model, keys, message):
    with pytest.raises(InputError, match=message):
        loaded(model, **keys)


def detector(path):
    """Keeps the rows whose score passes a threshold."""
    net = OnnxBuilder(32, 8)
    (boxes := net.op("MatMul", net.input, net.normal(8, 4))).name = "boxes"
    (scores := net.op("Sigmoid", net.op("MatMul", net.input, net.normal(8)))).name = "scores"
    rows = net.op("NonZero", net.op("Greater", scores, np.float32(0.5)))
    kept = net.op("Gather", boxes, net.op("Squeeze", rows, np.array([0])))
    return net.save(path, net.op("Exp", kept), "n", 4)


def test_the_cut_that_is_offered_has_fixed_sizes(tmp_path):
    cut = loaded(path := detector(tmp_path / "m.onnx"))[1].facts["cut"]
    assert cut == ["boxes", "scores"]
    part, product = loaded(path, outputs=cut)
    outputs = described(staged(part, "optimize")[0]).signature.outputs
    assert [spec.shape for spec in outputs] == [(32, 4), (32,)]
    assert not product.facts["cut"]


def test_a_build_that_such_sizes_stop_prints_a_cut_that_passes(project):
    detector(project.folder / "m.onnx")
    project.samples("samples.npy", 64, 32, 8)
    config = "model: m.onnx\ndata: {calibration: samples.npy}\ntargets: [onnx-int8]\n"
    config += "gate: {latency: off, repair: false}\n"
    (build,) = project.run(config).builds
    assert build.status == "rejected"
    passed(project.run(config, *build.next_step.overrides))
