"""A quantized build has to hold its weights in fewer bits."""

import numpy as np
import onnx_ir as ir
import pytest

from gatecast.gate.report import GateReport
from gatecast.gate.weights import judge_weights
from gatecast.reporting.summary import cells
from gatecast_stages.artifact import Description, Signature, Weights
from gatecast_stages.onnx.model import describe
from tests.support.models import OnnxBuilder, classifier_project
from tests.support.project import passed, stages

OFF = "gate: {latency: off}\n"
TABLE = Weights(op="Gather", dtype="float32", values=9900, role="table")
MASK = Weights(op="Add", dtype="float32", values=9900, role="other")
GRU = Weights(op="GRU", dtype="float32", values=9900)


def dense(dtype, values=100):
    return Weights(op="MatMul", dtype=dtype, values=values)


@pytest.mark.parametrize(
    ("weights", "mode", "share", "passes"),
    [
        ([GRU, dense("int8")], "dynamic", 0.01, False),
        ([GRU, dense("int8", 1100)], "dynamic", 0.1, True),
        ([TABLE, dense("int8")], "static", 0.01, True),
        ([TABLE, dense("int8")], "weight-only", 0.01, False),
        ([TABLE, dense("float32")], "static", 0, False),
        ([MASK, dense("int8")], "weight-only", 1, True),
        ([MASK], "weight-only", 0, False),
        ([MASK], "static", None, True),
        ([dense("float16")], "float16", 1, True),
        ([dense("float16")], "dynamic", 0, False),
        ([dense("float16")], None, 1, True),
        ([dense("float32")], None, 0, False),
        ([], "static", None, True),
        ([], "float16", None, True),
        (None, "static", None, True),
    ],
)
def test_the_share_decides(weights, mode, share, passes):
    signature = Signature(inputs=(), outputs=())
    model = Description(signature=signature, weights=weights, quantized=True)
    report = judge_weights(GateReport(), model, mode)
    assert (report.quantized_share, not report.failures) == (share, passes)


def in_float64(net):
    x = net.op("Cast", net.input, to=int(ir.DataType.DOUBLE))
    product = net.op("MatMul", x, net.normal(32, 32).astype(np.float64))
    return net.op("Cast", product, to=int(ir.DataType.FLOAT))


def in_branches(net):
    def branch(name):
        weights = ir.node("Constant", [], {"value": ir.tensor(net.normal(32, 32))})
        product = ir.node("MatMul", [net.input, *weights.outputs])
        weights.outputs[0].name, product.outputs[0].name = f"{name}/weights", f"{name}/y"
        product.outputs[0].dtype = ir.DataType.FLOAT
        return ir.Graph([], product.outputs, nodes=[weights, product], name=name)

    positive = net.op("Greater", net.op("ReduceSum", net.input, keepdims=0), np.float32(0))
    return net.op("If", positive, then_branch=branch("then"), else_branch=branch("else"))


def in_a_gru(net):
    weights = net.normal(1, 96, 32), net.normal(1, 96, 32)
    steps = net.op("GRU", net.op("Unsqueeze", net.input, [0]), *weights, hidden_size=32)
    return net.op("Reshape", steps, [1, 32])


@pytest.mark.parametrize(
    ("build", "target", "holder"),
    [
        (in_float64, "onnx-float16", "float64 in MatMul ops. No mode quantizes float64"),
        (in_a_gru, "onnx-dynamic: {exclude: [GRU]}", "float32 in GRU ops"),
    ],
)
def test_weights_that_stayed_float_are_named_and_not_published(project, build, target, holder):
    net = OnnxBuilder(1, 32)
    net.save(project.folder / "net.onnx", build(net), 1, 32)
    project.samples("samples.npy", 24, 32)
    start = f"model: net.onnx\ndata: {{calibration: samples.npy}}\n{OFF}"
    result = project.run(f"{start}targets: [{target}]")
    assert (result.exit_status, result.builds[0].artifact) == (3, None)
    assert f"0.0% of the weight bytes changed type, and 100% are {holder}" in (
        result.builds[0].message
    )


@pytest.mark.parametrize(
    ("build", "target"),
    [(in_branches, "onnx-weight-only"), (in_branches, "onnx-int8"), (in_a_gru, "onnx-dynamic")],
)
def test_weights_in_branches_and_recurrent_layers_count(project, build, target):
    net = OnnxBuilder(1, 32)
    net.save(project.folder / "net.onnx", build(net), 1, 32)
    project.samples("samples.npy", 24, 32)
    start = f"model: net.onnx\ndata: {{calibration: samples.npy}}\n{OFF}"
    result = project.run(f"{start}targets: [{target}]")
    assert stages(passed(result))["quantize"].quantized_share >= 0.5


def test_a_float64_model_is_not_calibrated(project):
    net = OnnxBuilder(1, 32)
    net.save(project.folder / "net.onnx", in_float64(net), 1, 32)
    project.samples("samples.npy", 24, 32)
    start = f"model: net.onnx\ndata: {{calibration: samples.npy}}\n{OFF}"
    result = project.run(f"{start}targets: [onnx-int8]")
    assert (result.exit_status, result.builds[0].stopped_at) == (2, "calibrate")
    assert "weights are float64. No mode quantizes float64" in result.builds[0].message


@pytest.mark.parametrize(("format", "first"), [("onnx", "conv0"), ("litert", "conv_2d0")])
def test_the_share_is_reported_and_excluding_everything_is_rejected(project, format, first):
    start = classifier_project(project, format) + OFF
    build = passed(project.run(f"{start}targets: [{format}-weight-only: {{exclude: [{first}]}}]"))
    quantize = stages(build)["quantize"]
    assert quantize.quantized_share == pytest.approx(1 - 864 / 10400)
    assert "92% quantized" in cells(quantize)[3]
    result = project.run(f"{start}targets: [{format}-weight-only: {{exclude: ['*']}}]")
    assert result.builds[0].decisive.failed_checks == ("weights",)


def test_weights_are_followed_to_their_layer_and_counted_once(tmp_path):
    net = OnnxBuilder(1, 32)
    flat, step = net.constant(net.normal(1024)), np.float32(0.01)
    x = net.input
    for _ in range(2):
        x = net.op("MatMul", x, net.op("Transpose", net.op("Reshape", flat, [32, 32])))
    trained = net.op("DequantizeLinear", net.op("QuantizeLinear", net.normal(32, 8), step), step)
    path = net.save(tmp_path / "net.onnx", net.op("Gemm", x, trained, net.normal(8)))
    assert describe(path).weights == (
        dense("float32", 1024),
        Weights(op="Gemm", dtype="int8", values=256),
    )
