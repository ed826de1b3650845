"""Each form computes the same, and `suit-kernels` keeps it only where it is faster."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from gatecast_stages.onnx.forms import choosing, phases
from gatecast_stages.onnx.model import read_for_editing, write
from tests.support.models import OnnxBuilder, infer
from tests.support.project import passed
from tests.support.stages import staged

f32 = np.float32


def ops_in_form(tmp_path, name, net, result):
    """The op types once a form is applied, whatever it gains. The results have to be the same."""
    source, form = net.save(tmp_path / "net.onnx", result), choosing.FORMS[name]
    model = read_for_editing(source)
    cued = any(map(form.cue, model.graph.all_nodes()))
    assert not form.apply(model) or cued
    write(model, path := tmp_path / "form.onnx")
    shape = [size if isinstance(size, int) else 3 for size in net.input.shape]
    x = 4 * np.random.default_rng(0).standard_normal(shape, f32)
    np.testing.assert_allclose(infer(path, x)[0], infer(source, x)[0], atol=5e-5, strict=True)
    return [node.op_type for node in model.graph]


def with_abs(op, x, slopes):
    below = op("Mul", op("Mul", slopes, op("Sub", x, op("Abs", x))), f32(0.5))
    return op("Add", op("Relu", x), below)


SPELLINGS = {
    "one op": lambda op, x, a: op("PRelu", x, a),
    "abs": with_abs,
    "keras": lambda op, x, a: op("Sub", op("Relu", x), op("Mul", a, op("Relu", op("Neg", x)))),
    "min": lambda op, x, a: op("Add", op("Max", x, f32(0)), op("Mul", a, op("Min", x, f32(0)))),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_prelu_with_any_slopes_becomes_convolutions(tmp_path, spelling):
    net, slopes = OnnxBuilder("batch", 4, "height", 5), f32([-0.5, 0, 0.2, 1.7]).reshape(4, 1, 1)
    y = SPELLINGS[spelling](net.op, net.input, slopes)
    assert ops_in_form(tmp_path, "prelu", net, y) == ["Conv", "Relu", "Conv", "Add"]


@pytest.mark.parametrize(
    "other",
    [
        lambda op, x: op("PRelu", x, f32([0.1, 0.2, 0.3, 0.4])),
        lambda op, x: op("Add", op("Clip", x, f32(0), f32(1000)), op("Min", x, f32(0))),
        lambda op, x: op("Max", x, op("Mul", x, f32(2))),
    ],
    ids=["slopes along a row", "a far clamp", "steeper above zero"],
)
def test_other_curves_are_not_taken_for_a_prelu(tmp_path, other):
    net = OnnxBuilder(1, 4, 4, 4)
    assert "Conv" not in ops_in_form(tmp_path, "prelu", net, other(net.op, net.input))


def test_a_shift_before_a_padded_convolution_becomes_one_too(tmp_path):
    net = OnnxBuilder(1, 4, 5, 5)
    x = net.op("Add", net.op("Mul", net.op("Tanh", net.input), net.normal(4, 1, 1)), f32(2))
    assert ops_in_form(tmp_path, "scales", net, net.conv(x, 4, 4)) == ["Tanh", "Conv", "Conv"]


@pytest.mark.parametrize(("before", "value", "op"), [(0, 0, "Conv"), (1, 0, "Conv"), (0, 1, "Pad")])
def test_a_shortcut_gets_its_zero_channels_from_a_convolution(tmp_path, before, value, op):
    net = OnnxBuilder(1, 4, 5, 5)
    wide = net.op("Pad", net.op("Tanh", net.input), [0, before, 0, 0, 0, 2, 0, 0], f32(value))
    y = net.op("Add", wide, net.conv(net.input, 4, 6 + before))
    assert ops_in_form(tmp_path, "shortcuts", net, y) == ["Tanh", op, "Conv", "Add"]


@pytest.mark.parametrize("seed", range(24))
def test_phases_give_the_same_for_any_kernel_stride_and_padding(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(phases, "_MIN_SAVED", 0)
    random, axes = np.random.default_rng(seed), 1 + seed % 2
    net = OnnxBuilder("batch", 8, *random.integers(140, 170, axes).tolist(), opset=9 + seed // 2)
    kernel, filters = random.integers(3, 12, axes).tolist(), int(random.integers(1, 4))
    settings = {"strides": random.integers(1, 3, axes).tolist()}
    settings["pads"] = random.integers(0, 3, 2 * axes).tolist()
    weights = net.normal(filters, 8, *kernel, fan_in=8 * np.prod(kernel))
    y = net.op("Conv", net.input, weights, net.normal(filters), **settings)
    assert "Transpose" in ops_in_form(tmp_path, "phases", net, net.op("Relu", y) if seed % 3 else y)


@pytest.mark.parametrize("seed", range(8))
def test_convolutions_of_a_sequence_become_those_of_one_row(tmp_path, seed):
    random, net = np.random.default_rng(seed), OnnxBuilder("batch", 17, 40, opset=12 + seed % 2)
    stride, dilation, before, after = random.integers(1, 4, 4).tolist()
    settings = {"strides": [stride], "dilations": [dilation], "pads": [before - 1, after]}
    x = net.op("Relu", net.op("Conv", net.input, net.normal(8, 17, 3, fan_in=51), **settings))
    y = net.op("Conv", x, net.normal(8, 1, 4), net.normal(8), group=8, auto_pad="SAME_LOWER")
    ops = ops_in_form(tmp_path, "rows", net, y)
    assert ops == ["Unsqueeze", "Pad", "Conv", "Relu", "Conv", "Squeeze"]


@pytest.mark.parametrize(("channels", "ops"), [(18, ["Pad", "Conv"]), (20, ["Conv"])])
def test_channels_are_brought_to_a_multiple_of_four(tmp_path, channels, ops):
    net = OnnxBuilder(1, channels, 5, 5)
    assert ops_in_form(tmp_path, "channels", net, net.conv(net.input, channels, 4)) == ops


@pytest.mark.parametrize("kind", ["ReduceSum", "ReduceMean"])
@pytest.mark.parametrize(("axis", "keep"), [(1, 0), (-2, 1), (2, 1)])
def test_a_sum_over_the_middle_axis_becomes_a_product(tmp_path, kind, axis, keep):
    net = OnnxBuilder("batch", 6, 5)
    ops = ops_in_form(tmp_path, "sums", net, net.op(kind, net.input, [axis], keepdims=keep))
    assert ops[0] == (kind if axis == 2 else "MatMul")


def with_prelu(path, side):
    net = OnnxBuilder(1, 16, side, side)
    x = net.op("PRelu", net.conv(net.input, 16, 16, size=1), net.normal(16, 1, 1))
    return net.save(path, net.conv(x, 16, 16, size=1), 1, 16, side, side)


@pytest.mark.parametrize(("after", "forms"), [(0.5, {"prelu": 0.5}), (0.99, {}), (2, {})])
def test_a_form_is_kept_only_for_a_clear_gain(tmp_path, monkeypatch, after, forms):
    monkeypatch.setattr(choosing, "best_seconds", lambda *_: (1, after))
    _, product = staged(with_prelu(tmp_path / "net.onnx", 4), "suit-kernels")
    assert (product.facts["forms"], product.unchanged) == (forms, not forms)


@pytest.mark.parametrize("setting", ["repair: true", "repair: false", "max_size_mb: 1"])
def test_a_build_has_the_forms_unless_it_is_without_repairs_or_minds_its_size(project, setting):
    """ONNX Runtime's PRelu takes several times as long as the convolutions do."""
    with_prelu(project.folder / "a.onnx", 128)
    build = passed(
        project.run(f"model: a.onnx\ntargets: [onnx]\ngate: {{latency: off, {setting}}}")
    )
    ops = {node.op_type for node in onnx.load(build.artifact).graph.node}
    assert ("PRelu" in ops) == (setting != "repair: true")


def test_a_form_reaches_the_layers_in_a_branch(tmp_path):
    net = OnnxBuilder(1, 4, 9)
    weights = (net.constant(net.normal(4, 4, 3)) for _ in range(2))
    layers = [ir.node("Conv", [net.input, each]) for each in weights]
    taken, other = (ir.Graph([], one.outputs, nodes=[one], name="branch") for one in layers)
    for number, layer in enumerate(layers):
        layer.outputs[0].name, layer.outputs[0].dtype = f"result{number}", ir.DataType.FLOAT
    y = net.op("If", np.array(True), then_branch=taken, else_branch=other)
    ops_in_form(tmp_path, "rows", net, y)
    ops = [node.op_type for node in read_for_editing(tmp_path / "form.onnx").graph.all_nodes()]
    assert ops == ["If", *["Unsqueeze", "Conv", "Squeeze"] * 2]
