import numpy as np
import openvino as ov
import pytest

from gatecast_stages.errors import InputError
from gatecast_stages.openvino.graph import describe
from gatecast_stages.openvino.model import in_precision, read
from tests.gatecast_stages.openvino.building import as_openvino, decibels, opened
from tests.support.models import CLASSIFIERS, OnnxBuilder, infer, onnx_classifier
from tests.support.stages import described

X = np.random.default_rng(0).standard_normal((1, 4, 6, 4)).astype(np.float32)
SLOPES = np.array([0.1, -0.5, 0.9, 2], np.float32)
HALF, ZERO = np.float32(0.5), np.float32(0)


def ops_after(tmp_path, build):
    """Converts what `build` makes of a convolution's result, and checks its outputs."""
    net = OnnxBuilder(*X.shape)
    source = net.save(tmp_path / "a.onnx", build(net, net.conv(net.input, 4, 4)))
    path = as_openvino(source)
    assert decibels(infer(source, X)[0], opened(path).run([X])[0]) > 100
    return describe(path).ops


@pytest.mark.parametrize("format", CLASSIFIERS)
def test_a_conversion_keeps_the_signature_and_computes_in_float32(tmp_path, format):
    build, name, shape = CLASSIFIERS[format]
    source, x = build(tmp_path / name), np.ones((1, *shape), np.float32)
    found = describe(path := as_openvino(source))
    assert found.signature == described(source).signature
    assert found.settings == {"INFERENCE_PRECISION_HINT": "f32"} and not found.quantized
    assert {(w.op, w.dtype) for w in found.weights} == {
        ("Convolution", "float32"),
        ("MatMul", "float32"),
    }
    assert decibels(infer(source, x)[0], opened(path).run([x])[0]) > 100


@pytest.mark.parametrize("shape", [(4, 1, 1), (4,)], ids=["channels", "columns"])
def test_a_prelu_written_with_abs_is_fused(tmp_path, shape):
    def build(net, x):
        below = net.op("Mul", net.op("Sub", x, net.op("Abs", x)), SLOPES.reshape(shape))
        return net.op("Add", net.op("Relu", x), net.op("Mul", below, HALF))

    ops = ops_after(tmp_path, build)
    assert ops["PRelu"] == 1 and "Abs" not in ops


def test_a_prelu_written_with_extremes_is_fused(tmp_path):
    def build(net, x):
        below = net.op("Mul", net.op("Min", x, ZERO), SLOPES.reshape(4, 1, 1))
        return net.op("Add", below, net.op("Max", x, ZERO))

    assert ops_after(tmp_path, build)["PRelu"] == 1


@pytest.mark.parametrize("kind", ["square", "shifted"])
def test_a_curve_that_only_agrees_with_a_prelu_at_one_is_left(tmp_path, kind):
    def build(net, x):
        below = net.op("Min", x, ZERO if kind == "square" else -HALF)
        below = net.op("Mul", below, below) if kind == "square" else net.op("Add", below, HALF)
        return net.op("Add", net.op("Relu", x), below)

    assert "PRelu" not in ops_after(tmp_path, build)


def test_tensors_stacked_on_a_last_axis_keep_their_order(tmp_path):
    def build(net, x):
        parts = [net.op("Unsqueeze", part, np.array([4])) for part in (x, net.input, x)]
        return net.op("Concat", *parts, axis=-1)

    assert ops_after(tmp_path, build)["Transpose"] == 1


def test_two_outputs_of_one_tensor_and_a_passed_input_keep_their_names(tmp_path):
    net = OnnxBuilder(*X.shape)
    y = net.op("Relu", net.input)
    for name, value in (("same", y), ("given", net.input)):
        copy = net.op("Identity", value)
        copy.name, copy.dtype, copy.shape = name, net.input.dtype, net.input.shape
        net.graph.outputs.append(copy)
    source = net.save(tmp_path / "a.onnx", y, *X.shape)
    path = as_openvino(source)
    assert describe(path).signature == described(source).signature
    np.testing.assert_array_equal(opened(path).run([X]), infer(source, X))


def test_a_runner_shows_what_runs_and_for_how_long(tmp_path):
    runner = opened(as_openvino(onnx_classifier(tmp_path / "a.onnx", side=64)))
    x = [np.ones((1, 3, 64, 64), np.float32)]
    assert runner.execution().ops["Convolution"] == 2 and "Relu" not in runner.execution().ops
    assert max(runner.profile(x), key=lambda layer: layer.ms).type == "Convolution"
    tensors = runner.tensors(x)
    np.testing.assert_allclose([*tensors.values()][-1], runner.run(x)[0], atol=1e-5)
    assert tensors["relu1"].shape == (1, 32, 64, 64)


@pytest.mark.parametrize("damage", ["cut", "other", "no weights", "short weights"])
def test_a_damaged_file_is_refused_by_name(tmp_path, damage):
    path = as_openvino(onnx_classifier(tmp_path / "a.onnx"))
    weights = path.with_suffix(".bin")
    if damage == "no weights":
        weights.unlink()
    elif damage == "short weights":
        weights.write_bytes(weights.read_bytes()[:100])
    else:
        path.write_text(path.read_text()[:900] if damage == "cut" else "<annotation/>")
    with pytest.raises(InputError, match=r"cannot read a\.xml"):
        read(path)


def test_weights_are_not_taken_from_outside_the_models_folder(project):
    (folder := project.folder / "net").mkdir()
    weights = as_openvino(onnx_classifier(folder / "a.onnx")).with_suffix(".bin")
    weights.symlink_to(weights.rename(project.folder / "private.bin"))
    result = project.run("{model: net/a.xml, targets: [openvino]}")
    assert result.exit_status == 2 and "a link out of" in result.builds[0].message


def test_a_file_with_float16_weights_is_float(tmp_path):
    model = in_precision(read(as_openvino(onnx_classifier(tmp_path / "a.onnx"))), "float32")
    ov.save_model(model, path := tmp_path / "halves.xml", compress_to_fp16=True)
    found = describe(path)
    assert not found.quantized and {w.dtype for w in found.weights} == {"float16"}
