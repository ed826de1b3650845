"""Forms of ops that TensorFlow runs faster. LiteRT's kernels prefer the plain ones.

Each of TensorFlow's fused oneDNN kernels takes 6 to 20 microseconds to set up on every call, which
is longer than a small layer runs. The plain MatMul and the elementwise ops start at once.
"""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
import tensorflow as tf

from gatecast_stages.runner import Array
from gatecast_stages.tensorflow.from_onnx import windows
from gatecast_stages.tensorflow.from_onnx.call import Call, Rule, Tensor, static

_SMALL_KERNEL = 5
_FEW_VALUES = 2**15
"""In one sample's result. Above it, a separate pass for the bias costs more than is saved."""


def convolution(call: Call) -> Tensor:
    weights = static(call.inputs[1])
    if weights is None or call.rank != 4 or max(call.get("dilations", [1])) > 1:
        return None
    x = call.layouts.last(call.x)
    if not x.shape[1:].is_fully_defined():
        return None
    if call.get("group", 1) > 1:
        return _without_pad(call, weights, x.shape[1:3]) if weights.shape[1] == 1 else None
    every_pixel = max(call.get("strides", [1])) == 1 and not any(call.get("pads", ()))
    if every_pixel and weights.shape[2:] == (1, 1):
        return _as_matmul(call, x, weights[:, :, 0, 0].T)
    return None


def _as_matmul(call: Call, x: Tensor, weights: Array) -> Tensor:
    """A 1 x 1 convolution as a MatMul, unless it widens: then fusing its activation gains more."""
    (depth, filters), (height, width) = weights.shape, x.shape[1:3]
    pixels, matrix = height * width, tf.constant(weights)
    if pixels > filters and (factors := _gated(x)):
        x, gate = factors
        matrix *= tf.reshape(gate, [depth, 1])
    elif pixels > 1 and (filters > depth or pixels * filters > _FEW_VALUES):
        return None
    y = tf.matmul(tf.reshape(x, [-1, depth]), matrix)
    # With the bias after the reshape, Grappler leaves the MatMul plain.
    y = tf.reshape(y, [-1, height, width, filters])
    return call.layouts.first(y if call.input(2) is None else tf.nn.bias_add(y, call.inputs[2]))


def _gated(x: Tensor) -> tuple[Tensor, Tensor] | None:
    """The image and the gate, if `x` has one factor for each channel. Weights can take that on."""
    if x.op.type == "Mul":
        for image, gate in permutations(x.op.inputs):
            whole = image.shape.rank and image.shape[1:] == x.shape[1:]
            if whole and gate.shape == [1, 1, 1, x.shape[3]]:
                return image, gate
    return None


def _without_pad(call: Call, weights: Array, size: Sequence[int]) -> Tensor:
    """Widen a strided depthwise kernel by a row and a column, so that SAME pads as PyTorch does.

    Those zeros cost less than a padded copy of the input does. Explicit padding is no way out: on a
    depthwise convolution, it aborts TensorFlow 2.22's Grappler.
    """
    strides, spans = call.get("strides", [1, 1]), [side + 1 for side in weights.shape[2:]]
    before, after = zip(*map(windows.same_padding, size, spans, strides), strict=True)
    fits = 0 not in after and list(call.get("pads", ())) == [*before, *after]
    if not fits or min(strides) == 1 or max(weights.shape[2:]) > _SMALL_KERNEL:
        return None
    wider = tf.constant(np.pad(weights, [(0, 0), (0, 0), (0, 1), (0, 1)]))
    return windows.convolution(call.changed([call.x, wider, *call.inputs[2:]]))


def _silu_of_one_pixel(call: Call) -> Tensor:
    """Spell a SiLU of one pixel so that Grappler does not make oneDNN's Swish of it."""
    for x, gate in permutations(call.inputs):
        silu = gate.op.type == "Sigmoid" and gate.op.inputs[0] is x
        if silu and x.shape.rank == 4 and x.shape[1:3] == [1, 1]:
            return x / (1 + tf.exp(-x))
    return None


RULES: dict[str, Rule] = {"Mul": _silu_of_one_pixel}
