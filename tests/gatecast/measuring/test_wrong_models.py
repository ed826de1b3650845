"""The ways in which a model comes out wrong while it looks right."""

import shutil
import subprocess
import sys

import numpy as np
import onnx_ir as ir
import pytest
from ai_edge_litert import schema_py_generated as schema
from PIL import Image

from gatecast.gate.diagnosis import refusal_warnings
from gatecast_stages.artifact import ImageSteps
from gatecast_stages.calibration.input_check import mistake_in
from gatecast_stages.litert.model import describe
from gatecast_stages.litert.runner import LiteRtRunner
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.metrics.scores import cosine
from tests.support.models import LiteRtBuilder, OnnxBuilder, infer, onnx_classifier
from tests.support.project import passed, stages

DATA = "data: {calibration: samples.npy}\n"
UNTIMED = "gate: {latency: off, reproducer: off}\n"
IMAGENET = ImageSteps(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
MEAN, STD = np.array(IMAGENET.mean), np.array(IMAGENET.std)


def swapping_in(project, source, other):
    """The build in which a stage turns one model into another."""
    project.write("step.py", f"import shutil\ndef edit(_, to): shutil.copy({other.name!r}, to)")
    stage = "stages: [python: {call: 'step.py:edit'}]\n"
    return project.run(f"model: {source.name}\n{stage}{UNTIMED}").builds[0]


def test_a_litert_join_of_boxes_and_scores_stays_float_and_is_caught_if_it_cannot(project):
    net = LiteRtBuilder(1, 8, 8, 3)
    x = net.conv(net.input, 16, relu=True)
    boxes, scores = (net.op("LOGISTIC", net.conv(x, count)) for count in (4, 6))
    boxes = net.op("MUL", boxes, np.float32([640]), options=schema.MulOptionsT())
    options = schema.ConcatenationOptionsT(axis=3)
    joined = net.op("CONCATENATION", boxes, scores, shape=(1, 8, 8, 10), options=options)
    source = net.save(project.folder / "net.tflite", joined)
    sample = project.samples("samples.npy", 24, 8, 8, 3)[:1]
    build = passed(project.run(f"model: net.tflite\n{DATA}{UNTIMED}targets: [litert-int8]"))
    quantize = stages(build)["quantize"]
    assert quantize.verdict == "pass"
    assert "CONCATENATION" in quantize.facts["float_ops"]
    found, expected = (infer(path, sample)[0][..., 4:] for path in (build.artifact, source))
    assert np.abs(found - expected).mean() < 0.02

    target = "targets: [litert-int8: {integer_only: true}]"
    (forced,) = project.run(f"model: net.tflite\n{DATA}{UNTIMED}{target}").builds
    assert forced.status == "rejected"
    assert "6 channels of up to" in stages(forced)["quantize"].cause


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_each_depthwise_channel_has_a_scale_of_its_own(project, format):
    """With one scale, the weights of all but the loud channel would round to zero."""
    gains = np.float32([1000] + [1] * 15)
    if format == "onnx":
        net, name = OnnxBuilder(1, 16, 8, 8), "net.onnx"
        weights = net.normal(16, 1, 3, 3) * gains[:, None, None, None]
        y, shape = net.op("Conv", net.input, weights, group=16, pads=[1] * 4), (16, 8, 8)
    else:
        net, name, shape = LiteRtBuilder(1, 8, 8, 16), "net.tflite", (8, 8, 16)
        options = schema.DepthwiseConv2DOptionsT(strideW=1, strideH=1, depthMultiplier=1)
        weights, bias = net.normal(1, 3, 3, 16) * gains, np.zeros(16, np.float32)
        y = net.op("DEPTHWISE_CONV_2D", net.input, weights, bias, options=options)
    source = net.save(project.folder / name, y)
    # The loud channel's input is silent, so that it does not set the output's range.
    samples = np.moveaxis(
        net.normal(16, 8, 8, 16, fan_in=2) * (gains == 1), -1, shape.index(16) + 1
    )
    np.save(project.folder / "samples.npy", samples := np.ascontiguousarray(samples))
    config = f"model: {name}\n{DATA}stages: [calibrate, quantize]\n"
    build = passed(project.run(f"{config}gate: {{latency: off, repair: false}}"))
    found, expected = (infer(path, samples[:1])[0].ravel() for path in (build.artifact, source))
    assert cosine(found, expected) > 0.995


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs Debian's qemu-user")
def test_int8_is_right_on_a_cpu_without_vnni(project):
    """Large weights of one sign on large inputs overflow the 16-bit sums of AVX2."""
    net = OnnxBuilder(1, 64, 4, 4)
    x = net.op("Conv", net.input, 1 + net.normal(64, 64, 1, 1))
    y = net.op("MatMul", net.op("Flatten", x), 1 + net.normal(1024, 32))
    source = net.save(project.folder / "net.onnx", y, 1, 32)
    np.save(project.folder / "samples.npy", samples := 4 + net.normal(8, 64, 4, 4))
    targets = "targets: [onnx-int8, onnx-dynamic]\ngate: {latency: off, outputs: off}\n"
    paths = []
    for hardware in ("", "hardware: host"):
        result = project.run(f"model: net.onnx\n{DATA}{targets}{hardware}")
        paths += (build.artifact.resolve() for build in result.builds)
    script = """
        import sys, numpy, onnxruntime
        x = numpy.load("samples.npy")[:1]
        for path in sys.argv[1:]:
            print(onnxruntime.InferenceSession(path).run(None, {"x": x})[0].mean())
    """
    haswell = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, project.write("run.py", script)]
    printed = subprocess.check_output([*haswell, *paths], cwd=project.folder, text=True)
    errors = np.abs(np.array(printed.split(), float) / infer(source, samples[:1])[0].mean() - 1)
    assert errors[:2].max() < 0.01
    assert errors[2:].min() > 0.1


def two_outputs(path, *names):
    net = OnnxBuilder(1, 8)
    for name in names:
        value = net.op("Relu" if name == "a" else "Neg", net.input)
        value.name, value.dtype, value.shape = name, ir.DataType.FLOAT, ir.Shape([1, 8])
        net.graph.outputs.append(value)
    ir.save(ir.Model(net.graph, ir_version=10), path)
    return path


@pytest.mark.parametrize("names", ["ba", "ac"])
def test_outputs_that_are_reordered_or_renamed_are_rejected(project, names):
    source = two_outputs(project.folder / "net.onnx", *"ab")
    build = swapping_in(project, source, two_outputs(project.folder / "other.onnx", *names))
    assert f"the outputs were (a, b) and are now ({', '.join(names)})" in build.message


def test_a_baked_shape_is_caught_at_the_second_size(project):
    def model(name, rows):
        net = OnnxBuilder("batch", 2, 4)
        y = net.op("Reshape", net.input, net.op("Concat", rows(net), np.array([-1]), axis=0))
        return net.save(project.folder / name, net.op("Relu", y), "batch", "columns")

    source = model("net.onnx", lambda net: net.op("Shape", net.input, end=1))
    build = swapping_in(project, source, model("baked.onnx", lambda _: np.array([1])))
    assert "has another shape when the model runs" in build.message
    assert build.decisive.fidelity["samples"] == 4


def test_an_onnx_model_in_training_mode_is_put_in_eval_mode(project):
    net = OnnxBuilder(2, 4, 3, 3)
    parts = [net.constant(np.full(4, value, np.float32)) for value in (2, 0, 1, 4)]
    norm = ir.node("BatchNormalization", [net.input, *parts], {"training_mode": 1}, num_outputs=3)
    net.graph.append(norm)
    y = net.op("Dropout", norm.outputs[0], np.float32(0.5), np.array(True))
    net.save(project.folder / "net.onnx", y, 2, 4, 3, 3)
    build = passed(project.run(f"model: net.onnx\ntargets: [onnx]\n{UNTIMED}"))
    assert "BatchNormalization and Dropout ops were in training mode" in build.warnings[0]
    x = net.normal(2, 4, 3, 3)
    np.testing.assert_allclose(infer(build.artifact, x)[0], x - 1, atol=1e-4)


def test_a_model_that_varies_between_calls_is_caught_even_with_a_seed(project):
    net = OnnxBuilder(1, 8)
    y = net.op("Add", net.input, net.op("RandomNormalLike", net.input, seed=1.0))
    net.save(project.folder / "net.onnx", y, 1, 8)
    result = project.run(f"model: net.onnx\ntargets: [onnx]\n{UNTIMED}")
    assert result.exit_status == 2
    assert "vary between calls on one input: it has RandomNormalLike" in result.builds[0].message
    passed(project.run(None, "gate.outputs=off"))
    (build,) = project.run("model: net.onnx\ntargets: [best]").builds
    assert "vary between calls" in build.message and len(build.candidates) == 1


def test_a_fused_litert_layer_starts_each_call_afresh(tmp_path):
    net = LiteRtBuilder(1, 4)
    state = net.model.add_tensor("state", (1, 4))
    net.model.tensors[state].isVariable = True
    weights = (net.normal(4, 4, fan_in=4), net.normal(4, 4, fan_in=4), net.normal(4))
    y = net.op("RNN", net.input, *weights, state, options=schema.RNNOptionsT())
    runner = LiteRtRunner(path := net.save(tmp_path / "net.tflite", y), RuntimeSettings())
    np.testing.assert_array_equal(*(runner.run([np.ones((1, 4), np.float32)]) for _ in range(2)))
    assert "reset_all_variables()" in refusal_warnings(describe(path))[-1]


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("made", "mistake"),
    [
        (lambda p: (p / 255 - MEAN) / STD, None),
        (lambda p: (p.clip(100, 150) / 255 - MEAN) / STD, None),
        (lambda p: np.random.default_rng(0).standard_normal(p.shape), None),
        (lambda p: p, "is not normalised"),
        (lambda p: p / 255, "is scaled but not normalised"),
        (lambda p: (p - MEAN) / STD, "is normalised without being scaled"),
        (lambda p: (p / 255 / 255 - MEAN) / STD, "is scaled twice"),
        (lambda p: ((p / 255 - MEAN) / STD - MEAN) / STD, "is normalised twice"),
        (lambda p: ((p / 255 - MEAN) / STD)[:, ::-1], "has its channels in the other order"),
    ],
)
def test_the_range_of_the_data_shows_how_it_was_made(made, mistake):
    values = made(pixels(100_000, 3))
    assert mistake_in(np.stack([values.min(axis=0), values.max(axis=0)]), IMAGENET) == mistake


def test_arrays_that_are_not_normalised_or_in_the_wrong_layout_are_bad_input(project):
    onnx_classifier(project.folder / "net.onnx")
    data = "data: {calibration: samples.npy, image: {mean: 0.5, std: 0.5}}\n"
    for shape, said in (((3, 16, 16), "is not normalised"), ((16, 16, 3), "on another axis")):
        np.save(project.folder / "samples.npy", pixels(8, *shape))
        result = project.run(f"model: net.onnx\n{data}{UNTIMED}stages: [calibrate, quantize]")
        assert (result.exit_status, result.builds[0].stopped_at) == (2, "calibrate")
        assert said in result.builds[0].message


@pytest.mark.parametrize(("kind", "by"), [("MUL", 1 / 255), ("ADD", -120)])
def test_pictures_are_not_scaled_for_a_model_that_scales_them_itself(project, kind, by):
    net = LiteRtBuilder(1, 8, 8, 3)
    options = schema.MulOptionsT() if kind == "MUL" else schema.AddOptionsT()
    x = net.op(kind, net.input, np.float32([by]), options=options)
    net.save(project.folder / "net.tflite", net.conv(x, 4))
    (project.folder / "photos").mkdir()
    for number, picture in enumerate(pixels(16, 8, 8, 3).astype(np.uint8)):
        Image.fromarray(picture).save(project.folder / "photos" / f"{number}.png")
    config = "model: net.tflite\ndata: {calibration: photos}\nstages: [calibrate, quantize]\n"
    result = project.run(f"{config}gate: {{latency: off, repair: false}}", image="0..1")
    assert (result.exit_status, result.builds[0].stopped_at) == (2, "calibrate")
    assert 'the input "x" is normalised twice' in result.builds[0].message
    passed(project.run(image="0..255"))


def test_a_source_s_int8_outputs_are_compared_as_the_numbers_that_they_stand_for(project):
    def model(name, factor):
        net = OnnxBuilder(1, 100)
        x = net.op("Softmax", net.op("Mul", net.input, np.float32(factor)))
        y = net.op("QuantizeLinear", x, np.float32(1 / 256), np.int8(-128))
        saved = ir.load(path := net.save(project.folder / name, y, 1, 100))
        saved.graph.outputs[0].dtype = ir.DataType.INT8
        ir.save(saved, path)
        return path

    build = swapping_in(project, model("net.onnx", 20), model("wrong.onnx", -20))
    assert build.decisive.fidelity["outputs"]["y"]["cosine"] < 0.1  # As integers, over 0.95.
