"""Forms of a convolution that TensorFlow runs faster. LiteRT's kernels prefer the plain one."""

import numpy as np
import tensorflow as tf

from gatecast_stages.tensorflow.from_onnx import windows
from gatecast_stages.tensorflow.from_onnx.call import Call, Tensor, static

_FEW_CHANNELS = 4
_SMALL_KERNEL = 5


def convolution(call: Call) -> Tensor:
    weights = static(call.inputs[1])
    if weights is None or call.rank != 4 or max(call.get("dilations", [1])) > 1:
        return None
    size = list(call.layouts.last(call.x).shape[1:3])
    if size == [1, 1] == list(weights.shape[2:]):
        plain = call.get("group", 1) == 1 and not any(call.get("pads", ()))
        return _as_matmul(call, weights[:, :, 0, 0].T) if plain else None
    cheap = weights.shape[1] <= _FEW_CHANNELS and max(weights.shape[2:]) <= _SMALL_KERNEL
    return _without_pad(call, weights, size) if cheap and None not in size else None


def _as_matmul(call: Call, weights: Tensor) -> Tensor:
    """On one pixel, as in squeeze-and-excite, a convolution takes longer to set up than to run."""
    y = tf.matmul(tf.reshape(call.layouts.last(call.x), [-1, len(weights)]), weights)
    y = y if call.input(2) is None else tf.nn.bias_add(y, call.inputs[2])
    return call.layouts.first(tf.reshape(y, [-1, 1, 1, weights.shape[1]]))


def _without_pad(call: Call, weights: Tensor, size: list[int]) -> Tensor:
    """PyTorch pads a strided convolution as SAME would if the kernel had one more row and column.

    Where a kernel has few channels, those zeros cost less than a padded copy of the input does.
    """
    strides, spans = call.get("strides", [1, 1]), [side + 1 for side in weights.shape[2:]]
    before, after = zip(*map(windows.same_padding, size, spans, strides), strict=True)
    if min(strides) == 1 or 0 in after or list(call.get("pads", ())) != [*before, *after]:
        return None
    wider = tf.constant(np.pad(weights, [(0, 0), (0, 0), (0, 1), (0, 1)]))
    return windows.convolution(call.changed([call.x, wider, *call.inputs[2:]]))
