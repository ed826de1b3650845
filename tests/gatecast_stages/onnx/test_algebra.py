"""`optimize` leaves fewer ops, which compute the same."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from tests.support.models import OnnxBuilder, infer
from tests.support.stages import staged

f32, END = np.float32, 2**63 - 1


def optimized_ops(tmp_path, net, result, x=None):
    """The op types that are left, once the results are seen to be the same."""
    source = net.save(tmp_path / "net.onnx", result)
    path, _ = staged(source, "optimize")
    if x is None:
        shape = [size if isinstance(size, int) else 6 for size in net.input.shape]
        x = 3 * np.random.default_rng(0).standard_normal(shape, f32)
    for found, expected in zip(infer(path, x), infer(source, x), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5 * abs(expected).max(), strict=True)
    return [node.op_type for node in onnx.load(path).graph.node]


def scaled_at_random(net, x, channels, random):
    for _ in range(random.integers(1, 5)):
        shape = [(), (1,), (channels, 1, 1), (1, channels, 1, 1)][random.integers(4)]
        number = f32(random.uniform(0.5, 2, shape) * random.choice([-1, 1], shape))
        kind = random.choice(["Add", "Sub", "Mul", "Div"])
        x = net.op(kind, *(x, number)[:: 1 if kind == "Div" else random.choice([-1, 1])])
    return x


@pytest.mark.parametrize("seed", range(16))
def test_scales_and_shifts_go_into_the_convolutions_around_them(tmp_path, seed):
    random, net = np.random.default_rng(seed), OnnxBuilder("batch", 4, "height", 7)
    size, groups = random.choice([1, 3]), int(random.choice([1, 2, 8]))
    x = net.op("Tanh", scaled_at_random(net, net.conv(net.input, 4, 8), 8, random))
    x = net.conv(scaled_at_random(net, x, 8, random), 8, 8, int(size), groups)
    ops = optimized_ops(tmp_path, net, scaled_at_random(net, x, 8, random))
    assert ops[:2] == ["Conv", "Tanh"] and ops[-1] == "Conv"
    assert len(ops) <= (3 if size == 1 else 5)


def test_a_scale_stays_where_another_op_reads_it_or_it_varies_along_a_row(tmp_path):
    net = OnnxBuilder(1, 4, 4, 4)
    x = net.conv(net.input, 4, 4)
    y = net.op("Mul", net.conv(net.op("Tanh", net.op("Mul", x, f32(2))), 4, 4), net.normal(4))
    assert optimized_ops(tmp_path, net, net.op("Max", x, y)).count("Mul") == 2


@pytest.mark.parametrize("opset", [12, 20])
@pytest.mark.parametrize(("top", "divides_first"), [(6, False), (6, True), (5, False)])
def test_a_spelled_out_hard_swish_is_joined(tmp_path, opset, top, divides_first):
    net = OnnxBuilder(1, 4, 6, 6, opset=opset)
    x = net.op("Add", net.op("Mul", net.conv(net.input, 4, 4), f32([1.5])), f32([0.3]))
    gate = net.op("Clip", net.op("Add", x, f32(3)), f32(0), f32(top))
    if divides_first:
        y = net.op("Mul", net.op("Div", gate, f32(6)), x)
    else:
        y = net.op("Div", net.op("Mul", x, gate), f32(6))
    ops = optimized_ops(tmp_path, net, y)
    joined = ["Conv", "HardSwish"] if opset >= 14 else ["Conv", "HardSigmoid", "Mul"]
    assert ops == joined if top == 6 else "Clip" in ops


def gelu(net, x):
    cubic = net.op("Add", x, net.op("Mul", x, net.op("Mul", x, net.op("Mul", f32(0.044715), x))))
    gate = net.op("Add", f32(1), net.op("Tanh", net.op("Mul", f32(0.7978846), cubic)))
    return net.op("Mul", x, net.op("Mul", f32(0.5), gate))


@pytest.mark.parametrize("offset", [0, -3])
@pytest.mark.parametrize("activation", ["gelu", "silu", "hill"])
def test_only_the_extremes_go_through_an_activation_before_a_maximum(tmp_path, activation, offset):
    """With all values below zero, the least one gives the maximum."""
    net = OnnxBuilder("batch", 4, 16)
    x = net.input
    y = gelu(net, x) if activation == "gelu" else net.op("Mul", x, net.op("Sigmoid", x))
    y = net.op("Neg", y) if activation == "hill" else y
    sample = np.random.default_rng(0).uniform(-2, 2, (2, 4, 16)).astype(f32) + offset
    ops = optimized_ops(tmp_path, net, net.op("GlobalMaxPool", y), sample)
    assert ("ReduceMin" in ops) == (activation != "hill")


@pytest.mark.parametrize("first", [0, 1])
def test_a_one_hot_product_becomes_a_look_up_that_includes_its_activation(tmp_path, first):
    net = OnnxBuilder("batch", 9, 1)
    codes = net.op("Cast", net.input, to=int(ir.DataType.INT32))
    equal = net.op("Equal", codes, np.arange(first, first + 5, dtype=np.int32).reshape(1, 1, 5))
    rows = net.op("MatMul", net.op("Cast", equal, to=int(ir.DataType.FLOAT)), net.normal(5, 3))
    y = net.op("Softmax", gelu(net, net.op("Add", rows, net.normal(1, 1, 3))))
    ops = optimized_ops(tmp_path, net, y, np.arange(-2, 7, dtype=f32).reshape(1, 9, 1))
    assert "MatMul" in ops if first else ops[-2:] == ["Gather", "Softmax"]


@pytest.mark.parametrize(("middle", "left"), [(16, 1), (2, 2)])
def test_two_linear_convolutions_are_joined_unless_the_first_narrows(tmp_path, middle, left):
    net = OnnxBuilder(1, 8, 6, 6)
    y = net.conv(net.conv(net.input, 8, middle), middle, 8, size=1)
    assert optimized_ops(tmp_path, net, y) == ["Conv"] * left


@pytest.mark.parametrize("seed", range(4))
def test_a_focus_stem_becomes_one_convolution(tmp_path, seed):
    net = OnnxBuilder(1, 3, "height", 8)
    corners = np.random.default_rng(seed).permutation([(0, 0), (0, 1), (1, 0), (1, 1)])
    parts = (net.op("Slice", net.input, start, [END] * 2, [2, 3], [2, 2]) for start in corners)
    x = net.op("Concat", *parts, axis=1) if seed else net.op("SpaceToDepth", net.input, blocksize=2)
    assert optimized_ops(tmp_path, net, net.conv(x, 12, 4)) == ["Conv"]


@pytest.mark.parametrize(("back", "left"), [([0, 3, 1, 2], 0), ([0, 2, 3, 1], 2)])
def test_moves_that_change_nothing_go(tmp_path, back, left):
    net = OnnxBuilder("batch", 3, 4, 5)
    x = net.op("Transpose", net.op("Slice", net.input, [0, 0], [END, 3]), perm=[0, 2, 3, 1])
    ops = optimized_ops(tmp_path, net, net.op("Transpose", net.op("HardSwish", x), perm=back))
    assert ops.count("Transpose") == left and "Slice" not in ops


def test_arithmetic_goes_before_a_last_axis_of_one(tmp_path):
    net = OnnxBuilder(1, 4, 5)
    x = net.op("Sub", f32([2]), net.op("Mul", net.op("Unsqueeze", net.input, [3]), f32([3])))
    assert optimized_ops(tmp_path, net, net.op("Tanh", x)) == ["Mul", "Sub", "Unsqueeze", "Tanh"]


def test_a_converter_gets_a_hard_swish_op_even_from_an_old_opset(tmp_path):
    net = OnnxBuilder(1, 4, 6, 6, opset=12)
    x = net.conv(net.input, 4, 4)
    y = net.op("Mul", x, net.op("HardSigmoid", x, alpha=1 / 6))
    path, _ = staged(net.save(tmp_path / "net.onnx", y, 1, 4, 6, 6), "simplify-first")
    assert [node.op_type for node in onnx.load(path).graph.node] == ["Conv", "HardSwish"]
