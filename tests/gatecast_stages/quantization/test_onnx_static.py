"""The static writer, on seeded random graphs."""

import numpy as np
import onnx
import pytest

from gatecast_stages.graph import Probe, Recipe
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.onnx.editor import OnnxEditor
from gatecast_stages.onnx.runner import OnnxRunner
from gatecast_stages.options.quantize import QuantizeOptions
from tests.support.models import OnnxBuilder, infer

SHAPE = (1, 8, 6, 6)
SAMPLE = np.random.default_rng(0).standard_normal(SHAPE).astype(np.float32)


def quantized(path, float_ops=(), **options):
    """With the ranges of the one sample, so that rounding is the only error."""
    editor = OnnxEditor(path)
    names = editor.graph.activations
    editor.instrument([Probe(name, "values") for name in names], probed := path.with_stem("probed"))
    values = zip(names, infer(probed, SAMPLE), strict=True)
    ranges = {name: (float(value.min()), float(value.max())) for name, value in values}
    recipe = Recipe(QuantizeOptions(**options), ranges, frozenset(float_ops))
    editor.quantize(recipe, result := path.with_stem("quantized"))
    onnx.checker.check_model(result, full_check=True)
    return result


def decibels(path, other):
    (expected,), (found,) = infer(path, SAMPLE), infer(other, SAMPLE)
    return 10 * np.log10(np.square(expected).sum() / (np.square(expected - found).sum() + 1e-20))


def number(value):
    return np.array(value, np.float32)


def random_graph(random, path):
    net = OnnxBuilder(*SHAPE)
    pads = np.array([0, 0, 1, 1, 0, 0, 1, 1])
    steps = [
        lambda x, _: net.conv(x, 8, 8),
        lambda x, _: net.conv(x, 8, 8, groups=8),
        lambda x, _: net.op("Relu", x),
        lambda x, _: net.op("Sigmoid", x),
        lambda x, _: net.op("Tanh", x),
        lambda x, _: net.op("Clip", x, number(random.choice([-1, 0, 0.3])), number(2)),
        lambda x, _: net.op("Mul", x, number(random.choice([-2, 0.5]))),
        lambda x, _: net.op("Add", number(random.standard_normal((8, 1, 1))), x),
        lambda x, y: net.op("Add", x, y),
        lambda x, y: net.conv(net.op("Concat", x, y, axis=1), 16, 8, size=1),
        lambda x, _: net.op("Transpose", x, perm=[0, 1, 3, 2]),
        lambda x, _: net.op("MatMul", x, number(random.standard_normal((6, 6)))),
        lambda x, _: net.op(
            "MaxPool", net.op("Pad", x, pads, number(random.choice([0, 9]))), kernel_shape=[3, 3]
        ),
    ]
    made = [net.input]
    for choice in random.integers(len(steps), size=7):
        made.append(steps[choice](made[-1], made[random.integers(len(made))]))
    net.save(path, made[-1], *SHAPE)


@pytest.mark.parametrize("seed", range(40))
def test_with_16_bits_only_the_weights_are_felt(tmp_path, seed):
    random = np.random.default_rng(seed)
    random_graph(random, path := tmp_path / "net.onnx")
    held = [op.name for op in OnnxEditor(path).graph.ops if random.random() < 0.2]
    assert decibels(path, quantized(path, held, activations="int16")) > 30
    assert decibels(path, quantized(path, held)) > 15


def test_a_classifier_runs_on_integers_and_its_answer_is_not_rounded(tmp_path):
    net = OnnxBuilder(*SHAPE)
    x = net.op("Mul", net.op("Relu", net.conv(net.input, 8, 8)), number(0.25))
    net.save(path := tmp_path / "net.onnx", net.head(net.conv(x, 8, 8), 8), 1, 10)
    ops = OnnxRunner(quantized(path), RuntimeSettings()).execution().ops
    assert (ops["QLinearConv"], ops["QGemm"], ops["QuantizeLinear"]) == (2, 1, 1)
    assert not {"Relu", "Mul", "QLinearMul", "DequantizeLinear"} & set(ops)


def test_a_channel_whose_weights_have_died_keeps_its_bias(tmp_path):
    net = OnnxBuilder(*SHAPE)
    weights = np.ones((2, 8, 1, 1), np.float32) * number([1e-12, 0.1]).reshape(2, 1, 1, 1)
    result = net.op("Conv", net.input, weights, number([3, 0]))
    net.save(path := tmp_path / "net.onnx", result, 1, 2, 6, 6)
    np.testing.assert_allclose(infer(quantized(path), SAMPLE)[0][0, 0], 3, atol=0.05)


@pytest.mark.parametrize("io", ["int8", "uint8"])
def test_a_padded_input_can_be_integer(tmp_path, io):
    net = OnnxBuilder(*SHAPE)
    padded = net.op("Pad", net.input, np.array([0, 0, 0, 0, 0, 4, 0, 0]))
    net.save(path := tmp_path / "net.onnx", net.head(net.conv(padded, 12, 8), 8), 1, 10)
    (output,) = infer(quantized(path, io=io), np.zeros(SHAPE, io))
    assert output.dtype == io


@pytest.mark.parametrize("bounds", [(), (0, 0.5), (-0.5, 0.5)])
def test_a_clamp_holds_whatever_range_its_result_is_given(tmp_path, bounds):
    net = OnnxBuilder(*SHAPE)
    clamped = net.op("Clip" if bounds else "Relu", net.conv(net.input, 8, 8), *map(number, bounds))
    editor = OnnxEditor(path := net.save(tmp_path / "net.onnx", net.conv(clamped, 8, 8), *SHAPE))
    recipe = Recipe(
        QuantizeOptions(), dict.fromkeys(editor.graph.activations, (-6, 6)), frozenset()
    )
    editor.quantize(recipe, result := tmp_path / "quantized.onnx")
    assert decibels(path, result) > 20
