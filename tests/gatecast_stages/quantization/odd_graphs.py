"""Endings that no ordinary classifier has. Each takes a builder and a (2, 8, 6, 6) tensor."""

import numpy as np
import onnx_ir as ir

from tests.support.models import OnnxBuilder

SHAPE = (2, 8, 6, 6)


def number(value):
    return np.array(value, np.float32)


def rows(net, x):
    return net.op("Reshape", x, np.array([-1, 6]))


def gemm(net, x, bias, columns=5, **attributes):
    weights = net.normal(96 if attributes.get("transA") else 6, columns, fan_in=6)
    return net.op("Gemm", rows(net, x), weights, number(bias), **attributes)


def convolved(net, x, shape, weights, kind="Conv", **attributes):
    x = net.op("Reshape", x, np.array(shape))
    return net.op(kind, x, net.normal(*weights), net.normal(8), **attributes)


def masked(net, x):
    mask = np.where(np.tri(6), 0, -np.inf).astype(np.float32)
    return net.op("Softmax", net.op("Add", x, mask))


def branched(net, x):
    def body(kind):
        node = ir.node(kind, [x], outputs=[ir.val(f"inner_{kind}", ir.DataType.FLOAT)])
        return ir.Graph([], node.outputs, nodes=[node], name=kind)

    return net.op("If", np.array(True), then_branch=body("Relu"), else_branch=body("Neg"))


def also_an_output(net, x):
    x.dtype, x.shape = ir.DataType.FLOAT, ir.Shape(SHAPE)
    net.graph.outputs.append(x)
    return net.conv(net.op("Relu", x), 8, 8)


def named_like_a_conversion(net, x):
    x.name, other = "a", net.conv(x, 8, 8)
    other.name = "a_QuantizeLinear_Output"
    return net.op("Tanh", other)


def sharing(net, x):
    shared = net.constant(net.normal(6, 6, fan_in=6))
    return net.op("Add", net.op("MatMul", shared, net.op("MatMul", x, shared)), shared)


def doubled_silu(net, x):
    x = net.op("Cast", x, to=ir.DataType.DOUBLE)
    return net.op("Cast", net.op("Mul", x, net.op("Sigmoid", x)), to=ir.DataType.FLOAT)


def with_nothing(net, x):
    empty = net.op("Slice", x, np.array([0]), np.array([0]), np.array([2]))
    return net.op("Concat", net.op("Sigmoid", empty), x, axis=2)


def padded(net, x, pads, *value):
    return net.conv(net.op("Pad", x, np.array(pads), *value), 8, 8)


ENDINGS = {
    "alpha": lambda n, x: gemm(n, x, range(5), alpha=0.25),
    "beta": lambda n, x: gemm(n, x, range(5), beta=0.25),
    "transposed data": lambda n, x: gemm(n, x, range(5), transA=1),
    "a matrix for a bias": lambda n, x: gemm(n, x, n.normal(96, 5, fan_in=1)),
    "a row for a bias": lambda n, x: gemm(n, x, [range(5)]),
    "a number for a bias": lambda n, x: gemm(n, x, 3),
    "a number for one bias": lambda n, x: gemm(n, x, 3, columns=1),
    "one axis": lambda n, x: convolved(n, x, [2, 8, 36], (8, 8, 3)),
    "three axes": lambda n, x: convolved(n, x, [2, 8, 4, 3, 3], (8, 8, 2, 2, 2)),
    "groups": lambda n, x: n.conv(x, 8, 8, groups=2),
    "a multiplier": lambda n, x: n.conv(x, 8, 16, groups=8),
    "dilated": lambda n, x: convolved(n, x, SHAPE, (8, 8, 2, 3), dilations=[2, 1], strides=[2, 3]),
    "transposed": lambda n, x: convolved(n, x, SHAPE, (8, 8, 2, 2), "ConvTranspose"),
    "ceil": lambda n, x: n.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "average": lambda n, x: n.op(
        "AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1
    ),
    "a mean of channels": lambda n, x: n.op("Mul", x, n.op("ReduceMean", x, np.array([1]))),
    "a constant row": lambda n, x: n.op("Concat", n.normal(2, 8, 1, 6), x, axis=2),
    "an empty constant": lambda n, x: n.op("Concat", n.normal(2, 0, 6, 6), x, axis=1),
    "an empty tensor": with_nothing,
    "a vector": lambda n, x: n.op("MatMul", x, n.normal(6)),
    "a batch of matrices": lambda n, x: n.op("MatMul", x, n.normal(8, 6, 3)),
    "zeros": lambda n, x: n.op(
        "Add", x, n.op("MatMul", n.op("Mul", x, number(0)), np.zeros((8, 6, 6), np.float32))
    ),
    "a crop": lambda n, x: padded(n, x, [0, 0, -1, 1, 0, 0, -1, 0]),
    "a loud border": lambda n, x: padded(n, x, [0, 0, 1, 1, 0, 0, 1, 1], number(30)),
    "a narrow clip": lambda n, x: n.op("Clip", n.op("MaxPool", x, kernel_shape=[1, 1]), *ONES),
    "cubic": lambda n, x: n.op(
        "Resize", n.op("Relu", x), number([]), number([1, 1, 2, 2]), mode="cubic"
    ),
    "a mask": masked,
    "a branch": branched,
    "two outputs": also_an_output,
    "a taken name": named_like_a_conversion,
    "a shared constant": sharing,
    "doubles": doubled_silu,
}
ONES = (number(-1), number(1))


def odd_graph(path, ending):
    net = OnnxBuilder(*SHAPE)
    x = net.conv(net.op("Relu", net.conv(net.input, 8, 8)), 8, 8)
    return net.save(path, ENDINGS[ending](net, x))
