"""The forms that XNNPACK runs faster give the same outputs, in float and in int8."""

from types import SimpleNamespace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.graph import Recipe
from gatecast_stages.litert import optimize
from gatecast_stages.litert.editor import LiteRtEditor
from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.litert.model import describe
from gatecast_stages.litert.quantization.static import static_model
from gatecast_stages.litert.runner import LiteRtRunner
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.options.quantize import QuantizeOptions
from tests.gatecast_stages.litert.builtin_ops import ints, options
from tests.support.models import LiteRtBuilder

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID


def runner(path, delegate=True):
    return LiteRtRunner(path, RuntimeSettings(threads=1, options={"delegate": delegate}))


def sample(net):
    shape = [size or 3 for size in net.model.shape(net.input)]
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def optimized(tmp_path, net, output):
    """Checks that `optimize` keeps the outputs, with XNNPACK and without, and gives its result."""
    path, x = net.save(tmp_path / "net.tflite", output), [sample(net)]
    job = SimpleNamespace(model=SimpleNamespace(path=path), destination=tmp_path / "new.tflite")
    result = path if optimize.run(job).unchanged else job.destination
    assert describe(result).signature == describe(path).signature
    for delegate in (True, False):
        found, expected = (runner(one, delegate).run(x)[0] for one in (result, path))
        np.testing.assert_allclose(found, expected, atol=2e-5, strict=True)
    return result


def quantized(tmp_path, net, output):
    """Checks that the last changes move no output by over a step, and gives the int8 model."""
    path, x = net.save(tmp_path / "net.tflite", output), [sample(net)]
    values = runner(path).tensors(x) | {"x": x[0]}
    ranges = {name: (value.min(), value.max()) for name, value in values.items()}
    recipe = Recipe(QuantizeOptions(mode="static"), ranges, frozenset())
    LiteRtEditor(path).quantize(recipe, result := tmp_path / "int8.tflite")
    static_model(Flatbuffer.read(path), recipe).write(plain := tmp_path / "plain.tflite")
    found, expected = (runner(one).run(x)[0] for one in (result, plain))
    step = np.diff(np.unique(expected)).min()
    np.testing.assert_allclose(found, expected, atol=1.1 * step + 1e-6, strict=True)
    assert not runner(result).execution().outside
    return result


def kernels(path):
    model = Flatbuffer.read(path)
    return [model.shape(op.inputs[1]) for op in model.ops if "CONV" in model.type_of(op)]


def convolved(net, x, filters, kernel, stride, padding):
    batch, *sides, depth = net.model.shape(x)
    spans = kernel if padding == VALID else (1, 1)
    sides = [n and (n - span) // stride + 1 for n, span in zip(sides, spans, strict=True)]
    weights = net.normal(filters, *kernel, depth, fan_in=depth * np.prod(kernel))
    settings = options("Conv2D", padding=padding, strideW=stride, strideH=stride)
    shape = (batch, *sides, filters)
    return net.op("CONV_2D", x, weights, net.normal(filters), shape=shape, options=settings)


@pytest.mark.parametrize("change", [optimized, quantized])
@pytest.mark.parametrize("seed", range(12))
def test_a_narrow_convolution_takes_several_pixels_at_once(tmp_path, change, seed):
    pick = np.random.default_rng(seed).choice
    net = LiteRtBuilder(pick([1, None]), pick([23, 24]), pick([250, 256, 257]), pick([1, 3]))
    x, filters, kernel = net.input, pick([1, 2]), (pick([2, 3]), pick([16, 21]))
    if seed % 3 == 2:
        batch, height, width, depth = net.model.shape(x)
        widths = ints([0, 0], [1, 0], [5, 2], [0, 0])
        x = net.op("PAD", x, widths, shape=(batch, height + 1, width + 7, depth))
    y = convolved(net, x, filters, kernel, pick([1, 2, 3]), VALID if seed % 3 else SAME)
    assert kernels(change(tmp_path, net, y))[0][0] > filters


def test_a_wide_convolution_stays(tmp_path):
    net = LiteRtBuilder(1, 32, 32, 32)
    assert kernels(optimized(tmp_path, net, net.conv(net.input, 32))) == [(32, 3, 3, 32)]


def test_a_narrow_int8_depthwise_convolution_becomes_a_dense_one(tmp_path):
    net = LiteRtBuilder(1, 48, 48, 3)
    ops = describe(quantized(tmp_path, net, net.depthwise(net.input, 5))).ops
    assert "DEPTHWISE_CONV_2D" not in ops


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(("side", "stride"), [(2, 2), (3, 2), (4, 2), (5, 2), (5, 3), (9, 4)])
def test_a_transposed_convolution_gives_sub_pixels(tmp_path, side, stride, free):
    net = LiteRtBuilder(1, None if free else 5, 6, 4)
    size = ints(1, 5 * stride, 6 * stride, 3)
    if free:
        shape = whole(
            net, net.op("SHAPE", net.input, shape=(4,), options=options("Shape", outType=2))
        )
        one = options("StridedSlice", shrinkAxisMask=1)
        height = whole(
            net, net.op("STRIDED_SLICE", shape, ints(1), ints(2), ints(1), options=one), ()
        )
        height = whole(net, net.op("MUL", height, np.array(stride, np.int32)), ())
        sizes = [np.array(size[0]), height, *map(np.array, size[2:])]
        size = whole(net, net.op("PACK", *sizes, options=options("Pack", valuesCount=4)), (4,))
    settings = options("TransposeConv", padding=SAME, strideW=stride, strideH=stride)
    inputs = (size, net.normal(3, side, side, 4), net.input, net.normal(3))
    shape = (1, None if free else 5 * stride, 6 * stride, 3)
    y = net.op("TRANSPOSE_CONV", *inputs, shape=shape, options=settings)
    assert set(describe(optimized(tmp_path, net, y)).ops) == {"CONV_2D", "DEPTH_TO_SPACE"}


def whole(net, tensor, shape=None):
    net.model.tensors[tensor].type = schema.TensorType.INT32
    if shape is not None:
        net.model.set_shape(tensor, shape)
    return tensor


@pytest.mark.parametrize(("relu", "last"), [(False, "RESIZE_BILINEAR"), (True, "CONV_2D")])
def test_channels_are_mixed_before_a_resize_unless_they_are_clamped(tmp_path, relu, last):
    net = LiteRtBuilder(1, 4, 4, 8)
    settings = options("ResizeBilinear", halfPixelCenters=True)
    x = net.op("RESIZE_BILINEAR", net.input, ints(8, 8), shape=(1, 8, 8, 8), options=settings)
    model = Flatbuffer.read(optimized(tmp_path, net, net.conv(x, 4, size=1, relu=relu)))
    assert model.type_of(model.ops[-1]) == last


def sliced(net, x):
    masks = options("StridedSlice", beginMask=5, endMask=5, shrinkAxisMask=2)
    bounds = (ints(0, -1, 0, 1), ints(0, 0, 0, -1), ints(1, 1, 1, 1))
    return net.op("STRIDED_SLICE", x, *bounds, shape=(None, 32, 2), options=masks)


def unpacked(net, x):
    first = net.op("UNPACK", x, shape=(None, 32, 32), options=options("Unpack", num=4, axis=-1))
    rest = [net.model.add_tensor("part", (None, 32, 32)) for _ in range(3)]
    net.model.ops[-1].outputs += rest
    pack = options("Pack", valuesCount=6, axis=3)
    return net.op("PACK", *rest, first, first, rest[0], shape=(None, 32, 32, 6), options=pack)


def mirrored(mode):
    widths, settings = ints([0, 0], [2, 0], [1, 3], [0, 0]), options("MirrorPad", mode=mode)
    return lambda net, x: net.op("MIRROR_PAD", x, widths, shape=(None, 34, 36, 4), options=settings)


def gathered(net, x, order, shape):
    return net.op(
        "GATHER", x, np.array(order, np.int32), shape=shape, options=options("Gather", axis=3)
    )


def pooled(net, x, kind, side, stride, padding=SAME):
    batch, height, width, depth = net.model.shape(x)
    window = {"filterWidth": side, "filterHeight": side, "strideW": stride, "strideH": stride}
    shape = (batch, height // stride, width // stride, depth)
    return net.op(kind, x, shape=shape, options=options("Pool2D", padding=padding, **window))


def grouped(net, x):
    settings = options("Conv2D", strideW=1, strideH=2)
    parameters = (net.normal(4, 1, 1, 1), net.normal(4))
    return net.op("CONV_2D", x, *parameters, shape=(None, 16, 32, 4), options=settings)


def squeezed(net, x):
    x = net.op("EXPAND_DIMS", x, ints(1), shape=(None, 1, 32, 32, 4))
    x = net.op("SQUEEZE", x, shape=(None, 32, 32, 4), options=options("Squeeze", squeezeDims=[1]))
    return net.op("TANH", x)


MOVES = {
    "a strided slice": (sliced, {"STRIDED_SLICE", "RESHAPE"}),
    "a gather of one": (
        lambda net, x: gathered(net, x, 2, (None, 32, 32)),
        {"STRIDED_SLICE", "RESHAPE"},
    ),
    "unpack and pack": (unpacked, {"STRIDED_SLICE", "RESHAPE", "CONCATENATION", "TRANSPOSE"}),
    "expand and squeeze": (squeezed, {"TANH"}),
    "a reflection": (mirrored(0), {"GATHER", "CONCATENATION"}),
    "a symmetric border": (mirrored(1), {"GATHER", "CONCATENATION"}),
    "a pad": (
        lambda net, x: net.op(
            "PAD", x, ints([0, 0], [1, 0], [2, 3], [0, 0]), shape=(None, 33, 37, 4)
        ),
        {"RESHAPE", "PAD"},
    ),
    "reordered channels": (
        lambda net, x: net.conv(gathered(net, x, [2, 0, 3, 1], None), 16),
        {"CONV_2D"},
    ),
    "repeated channels": (
        lambda net, x: net.conv(gathered(net, x, [2, 0, 2, 1], None), 16),
        {"GATHER", "CONV_2D"},
    ),
    "a short sum": (
        lambda net, x: net.op(
            "SUM",
            net.op("SUB", net.normal(32, 1), x, shape=(None, 32, 32, 4)),
            ints(3),
            shape=(None, 32, 32),
            options=options("Reducer"),
        ),
        {"SUB", "RESHAPE", "TRANSPOSE", "SUM"},
    ),
    "a group for each channel": (grouped, {"DEPTHWISE_CONV_2D"}),
}


@pytest.mark.parametrize("case", MOVES)
def test_what_moves_values_with_a_free_batch(tmp_path, case):
    net, (network, left) = LiteRtBuilder(None, 32, 32, 4), MOVES[case]
    found = runner(optimized(tmp_path, net, network(net, net.input))).execution()
    assert set(found.ops) == left
    assert found.outside.keys() <= {"GATHER"}


def test_short_rows_are_cut_as_long_ones(tmp_path):
    net = LiteRtBuilder(1, 2048, 4)
    y = net.op("SLICE", net.input, ints(0, 0, 2), ints(1, 2048, 2), shape=(1, 2048, 2))
    assert "TRANSPOSE" in describe(optimized(tmp_path, net, y)).ops


def test_a_wide_pool_goes_down_and_then_across(tmp_path):
    net = LiteRtBuilder(1, 9, 8, 4)
    result = optimized(tmp_path, net, pooled(net, net.input, "MAX_POOL_2D", 6, 1))
    assert describe(result).ops == {"MAX_POOL_2D": 2}


INTEGER = {
    "RELU": lambda net, x: net.op("RELU", x),
    "RELU6": lambda net, x: net.op("RELU6", net.op("MUL", x, x)),
    "AVERAGE_POOL_2D": lambda net, x: pooled(net, x, "AVERAGE_POOL_2D", 2, 2),
    "SOFTMAX": lambda net, x: net.op("SOFTMAX", x, options=options("Softmax", beta=1)),
}


@pytest.mark.parametrize("kind", INTEGER)
def test_an_int8_model_has_no_op_that_is_slow_there(tmp_path, kind):
    net = LiteRtBuilder(1, 32, 32, 16)
    y = INTEGER[kind](net, net.conv(net.input, 3, size=1))
    assert kind not in describe(quantized(tmp_path, net, y)).ops
