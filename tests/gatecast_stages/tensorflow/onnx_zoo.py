"""ONNX models with one output for each case, so that one conversion checks many ops."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from tests.support.models import OnnxBuilder

END = np.iinfo(np.int64).max


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


class Zoo(OnnxBuilder):
    def several(self, count, kind, *inputs, **attributes):
        node = self.op(kind, *inputs, **attributes).producer()
        node.resize_outputs(count)
        for number, value in enumerate(node.outputs):
            value.name = f"{node.name}_{number}"
        return node.outputs

    def op(self, kind, *inputs, **attributes):
        """None leaves out an optional input."""
        output = super().op(kind, *(self.input if x is None else x for x in inputs), **attributes)
        for index, x in enumerate(inputs):
            if x is None:
                output.producer().replace_input_with(index, None)
        return output

    def save_all(self, path, outputs):
        for name, value in outputs.items():
            result = self.op("Identity", value)
            result.name = name
            self.graph.outputs.append(result)
        model = ir.Model(self.graph, ir_version=10)
        ShapeInferencePass()(model)
        ir.save(model, path)
        return path


def vision(path):
    """A free batch, and names that TensorFlow does not allow."""
    net = Zoo("batch", 3, 12, 10)
    net.input.name = "/Input.1:0"
    op, normal = net.op, net.normal
    x = op("Relu", net.conv(net.input, 3, 8))
    line = op("Reshape", x, ints(0, 8, -1))
    gate = op("Sigmoid", net.conv(op("GlobalAveragePool", x), 8, 8, size=1))
    left, right = net.several(2, "Split", x, axis=1, num_outputs=2)
    window = {"kernel_shape": [3, 3], "pads": [1] * 4}
    twice = (None, floats(1, 1, 2, 2))
    return net.save_all(path, {
        "z/strided": op("Conv", x, normal(4, 8, 3, 2), strides=[2, 1], pads=[1, 0, 2, 1]),
        "1 dilated": op("Conv", x, normal(8, 1, 3, 3), group=8, dilations=[2, 2], pads=[2] * 4),
        "multiplied": op("Conv", x, normal(16, 1, 3, 3), normal(16), group=8, strides=[2, 2]),
        "halved": op("Conv", x, normal(8, 1, 5, 5), group=8, strides=[2, 2], pads=[2] * 4),
        "stem": op("Conv", net.input, normal(4, 3, 3, 3), normal(4), strides=[2, 2], pads=[1] * 4),
        "grouped": net.conv(x, 8, 12, groups=4),
        "depthwise_1d": op("Conv", line, normal(8, 1, 5), normal(8), group=8, pads=[2, 1],
                           strides=[2]),
        "transposed": op("ConvTranspose", x, normal(8, 4, 2, 2), strides=[2, 2]),
        "excited": op("HardSwish", op("Mul", x, gate)),
        "max_pool": op("MaxPool", op("Neg", x), strides=[2, 2], **window),
        "ceiled": op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
        "average": op("AveragePool", x, **window),
        "uncounted": op("AveragePool", x, strides=[2, 2], ceil_mode=1, **window),
        "lower": op("Conv", x, normal(4, 8, 2, 2), strides=[2, 2], auto_pad="SAME_LOWER"),
        "counted": op("AveragePool", x, count_include_pad=1, **window),
        "nearest": op("Resize", x, *twice, coordinate_transformation_mode="asymmetric",
                      nearest_mode="floor"),
        "default_nearest": op("Resize", x, *twice),
        "linear": op("Resize", x, *twice, mode="linear"),
        "other_axes": op("Resize", x, None, None, op("Concat", op("Shape", x, end=1),
                         ints(16, 24, 10), axis=0), mode="linear"),
        "one_row": op("Resize", x, None, None, op("Concat", op("Shape", x, end=2), ints(1, 4),
                      axis=0), mode="linear", coordinate_transformation_mode="pytorch_half_pixel"),
        "swapped": op("Concat", right, op("Mish", left), axis=1),
        "padded": op("Pad", x, ints(0, 0, 1, 2, 0, 0, 2, 0), mode="reflect"),
        "filled": op("Pad", x, ints(1, 2), np.float32(3), ints(1)),
        "normed": op("BatchNormalization", op("PRelu", op("Sub", x, np.float32(0.2)),
                     normal(8, 1, 1)), normal(8), normal(8), normal(8), 1 + normal(8) ** 2),
        "instance": op("InstanceNormalization", x, normal(8), normal(8)),
        "clipped": op("Clip", op("HardSigmoid", x), None, np.float32(0.6)),
        "softmax": op("Softmax", x, axis=1),
        "mean": op("ReduceMean", x, ints(-1, -2), keepdims=0),
        "row_max": op("ReduceMax", x, ints(3)),
        "tokens": op("Transpose", x, perm=[0, 2, 3, 1]),
        "cropped": op("Slice", x, ints(1, -1), ints(END, -END), ints(1, 3), ints(2, -1)),
        "scores": net.head(x, 8),
    })  # fmt: skip


def excitation(path, batch=1):
    """The pointwise convolutions, gates and activations that have a form of their own."""
    net = Zoo(batch, 8, 6, 5)
    op, normal, x = net.op, net.normal, net.input
    squeezed = net.conv(op("GlobalAveragePool", x), 8, 4, size=1)
    extreme = op("Mul", squeezed, np.float32(1e4))
    gate = op("Sigmoid", net.conv(op("Mul", squeezed, op("Sigmoid", squeezed)), 4, 8, size=1))
    gated = op("Mul", gate, x)
    across = op("Mul", op("ReduceMean", x, ints(1)), gate)
    return net.save_all(path, {
        "projected": net.conv(gated, 8, 4, size=1),
        "gated": gated,
        "widened": op("Conv", gated, normal(12, 8, 1, 1)),
        "one_channel_gated": net.conv(across, 8, 4, size=1),
        "masked": net.conv(op("Mul", x, op("ReduceMax", x, ints(1))), 8, 4, size=1),
        "strided": op("Conv", gated, normal(4, 8, 1, 1), strides=[2, 2]),
        "padded": op("Conv", gated, normal(4, 8, 1, 1), pads=[1] * 4),
        "saturated": op("Tanh", op("Mul", op("Sigmoid", extreme), extreme)),
        "no_silu": op("Mul", squeezed, op("Sigmoid", op("Neg", squeezed))),
    })  # fmt: skip


def corners(path):
    """Constants whose codes lie on one side of zero, and a tensor whose rank is not known."""
    net = Zoo("batch", 3, 1, 2)
    op, x = net.op, net.input

    def scaled(codes, zero):
        return op("Mul", x, op("DequantizeLinear", codes, np.float32(0.01), zero))

    def stacked(axis):
        parts = (op("Unsqueeze", op("Squeeze", y), ints(axis)) for y in (x, op("Neg", x)))
        return op("Reshape", op("Concat", *parts, axis=axis), ints(-1, 12))

    return net.save_all(path, {
        "unsigned": scaled(np.uint8([255, 9]), np.uint8(0)),
        "signed": scaled(np.int8([127, -9]), np.int8(-128)),
        "from_the_start": stacked(1),
        "from_the_end": stacked(-1),
    })  # fmt: skip


def attention(path):
    """Integer input, a free batch and a free sequence."""
    net = Zoo("batch", "sequence")
    net.input.name, net.input.dtype = "ids", ir.DataType.INT64
    op, normal = net.op, net.normal
    x = op("Gather", normal(300, 8, fan_in=2), net.input)
    x = op("LayerNormalization", x, 1 + normal(8), normal(8))
    shape = op("Concat", op("Shape", x, end=2), ints(2, -1), axis=0)
    heads = op("Transpose", op("Reshape", op("MatMul", x, normal(8, 8)), shape), perm=[0, 2, 1, 3])
    weights = op("MatMul", heads, op("Transpose", heads, perm=[0, 1, 3, 2]))
    mask = op("Unsqueeze", op("Equal", net.input, np.int64(0)), ints(1, -2))
    mask = op("Expand", mask, op("Shape", weights))
    weights = op("Softmax", op("Where", mask, np.float32(-1e4), weights))
    mixed = op("Transpose", op("MatMul", weights, heads), perm=[0, 2, 1, 3])
    hidden = op("Gelu", op("Reshape", mixed, ints(0, 0, 8)))
    length = op("Shape", net.input, start=1)
    return net.save_all(path, {
        "hidden": op("Add", hidden, op("Slice", normal(512, 8), ints(0), length)),
        "last": op("Gather", hidden, np.int64(-1), axis=1),
        "erf": op("Erf", hidden),
        "length": op("Squeeze", op("ReduceL2", hidden, ints(1, 2)), ints(2)),
    })  # fmt: skip


def recurrent(path):
    net = Zoo(6, 1, 4)
    op, normal, x = net.op, net.normal, net.input

    def weights(directions, gates):
        return [normal(directions, gates * 3, n, fan_in=4) for n in (4, 3)] + [
            normal(directions, gates * 6)
        ]

    lstm = net.several(3, "LSTM", x, *weights(2, 4), hidden_size=3, direction="bidirectional")
    start = (None, normal(1, 1, 3))
    return net.save_all(path, {
        **dict(zip(("steps", "hidden", "cell"), lstm, strict=True)),
        "gru": op("GRU", x, *weights(1, 3), *start, hidden_size=3, linear_before_reset=1),
        "gru_reset_first": op("GRU", x, *weights(1, 3), hidden_size=3, direction="reverse"),
        "rnn": op("RNN", x, *weights(1, 1), hidden_size=3),
    })  # fmt: skip
