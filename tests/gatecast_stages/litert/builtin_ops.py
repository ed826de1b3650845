"""A tiny model for each common op of LiteRT, which has the op between two convolutions."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.models import LiteRtBuilder

SHAPE = (1, 4, 4, 8)


def ints(*values):
    return np.array(values, np.int32)


def options(kind, **fields):
    return getattr(schema, f"{kind}OptionsT")(**fields)


def positive(net, x):
    return net.op("ADD", net.op("MUL", x, x), np.float32([1]))


def plain(kind):
    return lambda net, x: net.op(kind, x)


def on_positive(kind):
    return lambda net, x: net.op(kind, positive(net, x))


def binary(kind):
    return lambda net, x: net.op(kind, x, net.conv(x, 8))


def shaped(kind, shape, *more, settings=None):
    return lambda net, x: net.op(kind, x, *more, shape=shape, options=settings)


def reduced(kind):
    return shaped(kind, (1, 1, 1, 8), ints(1, 2), settings=options("Reducer", keepDims=True))


def pooled(kind):
    window = options("Pool2D", strideW=2, strideH=2, filterWidth=2, filterHeight=2)
    return shaped(kind, (1, 2, 2, 8), settings=window)


def padded(kind, *more, settings=None):
    widths = ints([0, 0], [1, 1], [1, 1], [0, 0])
    return shaped(kind, (1, 6, 6, 8), widths, *more, settings=settings)


def parts(net, kind, inputs, shape, settings):
    """Two outputs, which are then used so differently that their ranges differ."""
    first = net.op(kind, *inputs, shape=shape, options=settings)
    second = net.model.add_tensor("second", shape)
    net.model.ops[-1].outputs.append(second)
    return net.op("MUL", net.op("TANH", first), second)


def unpacked(net, x):
    pair = net.op("RESHAPE", x, ints(2, 1, 4, 2, 8), shape=(2, 1, 4, 2, 8))
    return parts(net, "UNPACK", [pair], (1, 4, 2, 8), options("Unpack", num=2))


def packed(net, x):
    both = (x, net.op("TANH", x))
    pair = net.op("PACK", *both, shape=(2, *SHAPE), options=options("Pack", valuesCount=2))
    return net.op("RESHAPE", pair, ints(1, 8, 4, 8), shape=(1, 8, 4, 8))


def broadcast(net, x):
    result = net.op("BROADCAST_TO", x, ints(2, 4, 4, 8), shape=(2, 4, 4, 8))
    net.model.model.operatorCodes[-1].version = 2
    return result


def typed(net, tensor, dtype):
    net.model.tensors[tensor].type = dtype
    return tensor


def selected(net, x):
    mask = typed(net, net.op("GREATER", x, np.float32([0])), schema.TensorType.BOOL)
    return net.op("SELECT_V2", mask, x, net.op("MUL", x, np.float32([0.5])), shape=SHAPE)


def transposed_conv(net, x):
    inputs = (ints(1, 8, 8, 4), net.normal(4, 2, 2, 8, fan_in=8), x, net.normal(4))
    settings = options("TransposeConv", strideW=2, strideH=2)
    return net.op("TRANSPOSE_CONV", *inputs, shape=(1, 8, 8, 4), options=settings)


def dense(net, x):
    settings = options("FullyConnected", keepNumDims=True)
    return net.op("FULLY_CONNECTED", x, net.normal(8, 8, fan_in=8), -1, options=settings)


def divided(net, x):
    """The divisor comes near enough to zero to be rounded to it."""
    size = net.op("ADD", net.op("RELU", x), np.float32([1e-3]))
    return net.op("MINIMUM", net.op("DIV", np.float32([1]), size, shape=SHAPE), np.float32([1]))


HALF = (1, 4, 4, 4)
OPS = {
    **{kind: plain(kind) for kind in (
        "RELU", "RELU6", "RELU_N1_TO_1", "LOGISTIC", "TANH", "HARD_SWISH", "ELU", "ABS", "NEG",
        "SIN", "SQUARE",
    )},
    **{kind: on_positive(kind) for kind in ("SQRT", "RSQRT", "LOG")},
    **{kind: binary(kind) for kind in (
        "ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE",
    )},
    **{kind: reduced(kind) for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")},
    **{kind: pooled(kind) for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D")},
    "EXP": lambda net, x: net.op("EXP", net.op("TANH", x)),
    "GELU": shaped("GELU", SHAPE, settings=options("Gelu")),
    "LEAKY_RELU": shaped("LEAKY_RELU", SHAPE, settings=options("LeakyRelu", alpha=0.1)),
    "PRELU": shaped("PRELU", SHAPE, np.linspace(-1, 1, 8, dtype=np.float32)),
    "SOFTMAX": shaped("SOFTMAX", SHAPE, settings=options("Softmax", beta=1)),
    "L2_NORMALIZATION": shaped("L2_NORMALIZATION", SHAPE, settings=options("L2Norm")),
    "DIV": divided,
    "DIV by a constant": shaped("DIV", SHAPE, np.float32([3])),
    "PAD": padded("PAD"),
    "PADV2": padded("PADV2", np.float32([2])),
    "MIRROR_PAD": padded("MIRROR_PAD", settings=options("MirrorPad")),
    "RESHAPE": shaped("RESHAPE", (1, 2, 8, 8), ints(1, 2, 8, 8)),
    "TRANSPOSE": shaped("TRANSPOSE", (1, 4, 8, 4), ints(0, 1, 3, 2)),
    "TILE": shaped("TILE", (1, 8, 4, 8), ints(1, 2, 1, 1)),
    "BROADCAST_TO": broadcast,
    "REVERSE_V2": shaped("REVERSE_V2", SHAPE, ints(1)),
    "SLICE": shaped("SLICE", HALF, ints(0, 0, 0, 2), ints(*HALF)),
    "STRIDED_SLICE": shaped(
        "STRIDED_SLICE", HALF, ints(0, 0, 0, 0), ints(*SHAPE), ints(1, 1, 1, 2),
        settings=options("StridedSlice"),
    ),
    "GATHER": shaped("GATHER", HALF, ints(7, 0, 3, 3), settings=options("Gather", axis=3)),
    "GATHER_ND": shaped("GATHER_ND", (1, 2, 4, 8), ints([[0, 3], [0, 1]])),
    "SPACE_TO_DEPTH": shaped(
        "SPACE_TO_DEPTH", (1, 2, 2, 32), settings=options("SpaceToDepth", blockSize=2)
    ),
    "DEPTH_TO_SPACE": shaped(
        "DEPTH_TO_SPACE", (1, 8, 8, 2), settings=options("DepthToSpace", blockSize=2)
    ),
    "RESIZE_BILINEAR": shaped(
        "RESIZE_BILINEAR", (1, 8, 8, 8), ints(8, 8), settings=options("ResizeBilinear")
    ),
    "RESIZE_NEAREST_NEIGHBOR": shaped(
        "RESIZE_NEAREST_NEIGHBOR", (1, 8, 8, 8), ints(8, 8),
        settings=options("ResizeNearestNeighbor"),
    ),
    "SPLIT": lambda net, x: parts(
        net, "SPLIT", [np.array(3, np.int32), x], HALF, options("Split", numSplits=2)
    ),
    "SPLIT_V": lambda net, x: parts(
        net, "SPLIT_V", [x, ints(4, 4), np.array(3, np.int32)], HALF, options("SplitV", numSplits=2)
    ),
    "UNPACK": unpacked,
    "PACK": packed,
    "CONCATENATION": lambda net, x: net.concat(x, net.op("LOGISTIC", x), net.input),
    "SELECT_V2": selected,
    "DEPTHWISE_CONV_2D": lambda net, x: net.depthwise(x),
    "TRANSPOSE_CONV": transposed_conv,
    "FULLY_CONNECTED": dense,
    "BATCH_MATMUL": lambda net, x: net.op(
        "BATCH_MATMUL", x, x, shape=HALF, options=options("BatchMatMul", adjY=True)
    ),
    "BATCH_MATMUL by a constant": lambda net, x: net.op(
        "BATCH_MATMUL", x, net.normal(8, 4), shape=HALF, options=options("BatchMatMul")
    ),
}  # fmt: skip


def model_with(op, path):
    net = LiteRtBuilder(*SHAPE)
    return net.save(path, net.conv(OPS[op](net, net.conv(net.input, 8, size=1)), 8, size=1))
