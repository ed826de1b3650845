"""The ways in which converters and quantizers slow a model down.

The long tests take real timings. The others are told that the second model is the slower one.
"""

import json
import re
from types import SimpleNamespace

import numpy as np
import onnx_ir as ir
import pytest
from ai_edge_litert import schema_py_generated as schema

from gatecast.gate.comparison import Side
from gatecast.gate.diagnosis import slowdown
from gatecast.workflows.compare import compare
from gatecast_stages.litert.model import describe
from gatecast_stages.litert.runner import LiteRtRunner
from gatecast_stages.messages.measurements import Execution, Layer, RuntimeSettings
from gatecast_stages.onnx.runner import OnnxRunner
from tests.support.clock import time_every_pair_at
from tests.support.faulty_models import litert_model
from tests.support.models import LiteRtBuilder, OnnxBuilder
from tests.support.project import passed

SPEED_ALONE = {"outputs": "off", "reproducer": "off", "max_ratio": 1.5}
STEPS, STATE = 100, 8


@pytest.fixture(autouse=True)
def slower(request, monkeypatch):
    if not request.node.get_closest_marker("long"):
        time_every_pair_at(monkeypatch, 5)


def rejected(before, after):
    stage = compare(before, after, SPEED_ALONE)
    assert stage.failed_checks == ("latency",)
    return stage


def execution(path):
    return OnnxRunner(path, RuntimeSettings()).execution()


def fused(net):
    weights = (net.normal(1, STATE, STATE) for _ in range(2))
    return net.op("Squeeze", net.op("RNN", net.input, *weights, hidden_size=STATE), np.array([1]))


def unrolled(net):
    states = [net.constant(np.zeros((1, 1, STATE), np.float32))]
    own, past = (net.constant(net.normal(STATE, STATE)) for _ in range(2))
    for step in range(STEPS):
        x = net.op("MatMul", net.op("Gather", net.input, np.array([step])), own)
        states.append(net.op("Tanh", net.op("Add", x, net.op("MatMul", states[-1], past))))
    return net.op("Concat", *states[1:], axis=0)


def looped(net):
    state, x = (ir.val(name, ir.DataType.FLOAT, (1, STATE)) for name in ("state", "step"))
    tape = ir.tape.Tape()
    products = [tape.op("MatMul", [v, net.constant(net.normal(STATE, STATE))]) for v in (state, x)]
    new = tape.op("Tanh", [tape.op("Add", products)])
    results = [new, tape.op("Identity", [new])]
    for number, node in enumerate(tape.nodes):
        node.outputs[0].name, node.outputs[0].dtype = f"inner{number}", ir.DataType.FLOAT
    body = ir.Graph([state, x], results, nodes=tape.nodes, name="cell")
    inputs = [net.constant(np.zeros((1, STATE), np.float32)), net.input]
    net.graph.append(ir.node("Scan", inputs, {"body": body, "num_scan_inputs": 1}, num_outputs=2))
    return net.graph[-1].outputs[1]


@pytest.mark.parametrize(
    ("form", "growth"),
    [(unrolled, r"grew from 2 to \d{3} ops"), (looped, "grew from 2 to 6 ops, 5 of them in loops")],
)
def test_a_recurrent_layer_that_is_spelt_out_is_caught_with_its_growth(tmp_path, form, growth):
    def model(form):
        net = OnnxBuilder(STEPS, 1, STATE)
        return net.save(tmp_path / f"{form.__name__}.onnx", form(net), STEPS, 1, STATE)

    assert re.search(growth, rejected(model(fused), model(form)).cause)


def with_a_dynamic_tensor(net, x):
    """The size of a range is known only once the model runs, and so is all that follows it."""
    shape, options = net.model.shape(x), schema.ReducerOptionsT()
    peak = net.op(
        "REDUCE_MAX", net.op("LOGISTIC", x), np.arange(4, dtype=np.int32), options=options
    )
    net.model.set_shape(peak, ())
    counted = net.op("RANGE", np.float32(0), peak, np.float32(1), shape=(None,))
    return net.op("ADD", x, counted, shape=shape, options=schema.AddOptionsT())


def depthwise_stack(path, change=lambda _, x: x):
    net = LiteRtBuilder(1, 32, 32, 32)
    x = change(net, net.input)
    for _ in range(4):
        x = net.depthwise(x, size=5)
    return net.save(path, net.head(x))


def test_a_dynamic_tensor_takes_only_its_own_op_out_of_xnnpack(tmp_path):
    path = depthwise_stack(tmp_path / "net.tflite", with_a_dynamic_tensor)
    assert LiteRtRunner(path, RuntimeSettings()).execution().outside == {"RANGE": 1}


def test_a_model_that_xnnpack_takes_no_part_of_is_caught_as_such():
    """Older runtimes gave up the whole graph for one dynamic tensor."""
    ops = {"DEPTHWISE_CONV_2D": 1}

    def side(ms, **how):
        layers = [Layer(name="layer", type="DEPTHWISE_CONV_2D", ms=ms)]
        execution = Execution(ops=ops, delegate="XNNPACK", **how)
        return Side(SimpleNamespace(ops=ops, inner_ops=0), execution=execution, layers=layers)

    timing = SimpleNamespace(baseline_ms=1, ratio=5, max_ratio=1.1, condition="")
    cause, _ = slowdown(timing, side(1, partitions=1), side(5, outside=ops))
    assert "runs outside XNNPACK, which takes no part of the graph" in cause


@pytest.mark.long
def test_the_casts_that_float16_adds_on_a_cpu_are_caught(project):
    """The runtime has a float16 kernel for the ops that move values, and none for Softsign."""
    net = OnnxBuilder(1, 512)
    x = net.input
    for _ in range(60):
        x = net.op("Softsign", x)
        x = net.op("Gather", net.op("Concat", x, x, axis=0), np.array([0]))
    net.save(project.folder / "net.onnx", x, 1, 512)
    config = "model: net.onnx\nstages: [quantize: {mode: float16, activations: float16}]\n"
    gate = "gate: {repair: false, max_ratio: 1, outputs: off, reproducer: off}"
    (build,) = project.run(config + gate).builds
    assert (build.status, build.stopped_at) == ("rejected", "quantize")
    assert "120 Cast ops are new" in build.message


def residual_network(path):
    net = OnnxBuilder(1, 32, 32, 32)
    x = net.conv(net.input, 32, 32)
    for _ in range(4):
        x = net.op("Add", x, net.conv(x, 32, 32))
    return net.save(path, net.head(x, 32), 1, 10)


def test_activations_are_unsigned_so_that_every_pair_is_fused(project):
    residual_network(project.folder / "net.onnx")
    project.samples("samples.npy", 16, 32, 32, 32)
    config = "model: net.onnx\ndata: {calibration: samples.npy}\nstages: [calibrate, quantize]\n"
    ours = passed(
        project.run(f"{config}gate: {{latency: off, repair: false, outputs: off}}")
    ).artifact
    assert execution(ours).unfused_pairs == 0

    model = ir.load(ours)
    for value in model.graph.initializers.values():
        if value.const_value.dtype == ir.DataType.UINT8:
            signed = (value.const_value.numpy().astype(np.int16) - 128).astype(np.int8)
            value.const_value, value.dtype = ir.tensor(signed, name=value.name), ir.DataType.INT8
    for value in (node.outputs[0] for node in model.graph if node.op_type == "QuantizeLinear"):
        value.dtype = ir.DataType.INT8
    ir.save(model, signed := project.folder / "signed.onnx")
    findings = rejected(ours, signed).diagnosis.findings
    assert any("pairs that stay unfused" in finding for finding in findings)


def test_what_other_hardware_refuses_is_named_in_a_build_that_passes(project):
    litert_model(project.folder / "net.tflite", lambda net, x: net.op("ROUND", x))
    project.samples("samples.npy", 8, 32, 32, 16)
    config = "model: net.tflite\ndata: {calibration: samples.npy}\ntargets: [litert, litert-int8]"
    plain, integer = project.run(f"{config}\ngate: {{latency: off, outputs: off}}").builds
    assert plain.warnings == ("the GPU delegate would refuse 1 ROUND",)
    assert "an integer-only device would refuse 1 ROUND" in integer.warnings
    manifest = json.loads(integer.artifact.with_name("manifest.json").read_text())
    assert manifest["model"]["refusals"]["the GPU delegate"] == {"ROUND": 1}


def test_the_gpu_delegate_refuses_five_axes(tmp_path):
    net = LiteRtBuilder(1, 2, 2, 2, 2)
    path = net.save(tmp_path / "net.tflite", net.op("RELU", net.input))
    assert describe(path).refusals == {"the GPU delegate": {"RELU": 1}}
    assert describe(litert_model(path)).refusals == {}


def test_an_op_that_needs_the_flex_delegate_is_named(project):
    def flex(net, x):
        x = net.op("CUSTOM", x)
        net.model.model.operatorCodes[-1].customCode = b"FlexErf"
        return x

    plain = litert_model(project.folder / "plain.tflite")
    needy = litert_model(project.folder / "flex.tflite", flex)
    assert "Flex delegate: it has FlexErf" in compare(plain, needy, SPEED_ALONE).cause
    (build,) = project.run("model: flex.tflite\ntargets: [litert]").builds
    assert not build.artifact
    assert "Flex delegate: it has FlexErf" in build.message
