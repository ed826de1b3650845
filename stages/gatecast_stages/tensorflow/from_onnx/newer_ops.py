"""The ops that onnx-tf 1.10 lacks at today's opsets, or turns into ops that LiteRT lacks."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from gatecast_stages.tensorflow.from_onnx.call import (
    Call,
    Rule,
    Tensor,
    along,
    known_sizes,
    sizes_of,
    static,
    transposed,
)
from gatecast_stages.tensorflow.from_onnx.prepare import INFERRED
from gatecast_stages.tensorflow.from_onnx.quantized import per_channel_product

_INT32 = np.iinfo(np.int32)
_ENDLESS = 10**9
"""The least end of a slice that exporters write for "all the rest"."""
_MOST_SLICED_AXES = 5
"""LiteRT slices no tensor of a higher rank."""

REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceMean": tf.reduce_mean,
    "ReduceSum": tf.reduce_sum,
    "ReduceMax": tf.reduce_max,
    "ReduceMin": tf.reduce_min,
    "ReduceProd": tf.reduce_prod,
    "ReduceLogSumExp": tf.reduce_logsumexp,
    "ReduceL1": lambda x, *rest: tf.reduce_sum(tf.abs(x), *rest),
    "ReduceL2": lambda x, *rest: tf.sqrt(tf.reduce_sum(tf.square(x), *rest)),
    "ReduceSumSquare": lambda x, *rest: tf.reduce_sum(tf.square(x), *rest),
    "ReduceLogSum": lambda x, *rest: tf.math.log(tf.reduce_sum(x, *rest)),
}


def axes_of(call: Call) -> Any:
    """A node's axes, which were an attribute once and are now the second input."""
    return call.get("axes") or call.constant(1)


def shape_from(call: Call, sizes: list[Any]) -> Tensor:
    sizes = sizes[call.get("start") : call.get("end")]
    if all(isinstance(size, int) for size in sizes):
        return tf.constant(sizes, tf.int64)
    return tf.cast(tf.stack(sizes), tf.int64)


def _gemm(call: Call) -> Tensor:
    x = transposed(call.x, [1, 0]) if call.get("transA") else call.x
    weights = transposed(call.inputs[1], [1, 0] if call.get("transB") else [0, 1])
    alpha, beta, bias = call.get("alpha", 1), call.get("beta", 1), call.input(2)
    if alpha == beta == 1 and (y := per_channel_product(x, weights, bias)) is not None:
        return y
    y = x @ weights
    y = y if alpha == 1 else y * alpha
    if bias is None:
        return y
    bias = bias if beta == 1 else bias * beta
    return tf.nn.bias_add(y, bias) if bias.shape == y.shape[1:] else y + bias


def _reduce(call: Call) -> Tensor:
    axes = axes_of(call)
    if axes is None and call.input(1) is not None:
        return None
    if not axes and call.get("noop_with_empty_axes"):
        return REDUCTIONS[call.op](tf.expand_dims(call.x, 0), [0], False)
    return REDUCTIONS[call.op](call.x, axes or None, bool(call.get("keepdims", 1)))


def _unsqueeze(call: Call) -> Tensor:
    x, axes = call.x, np.atleast_1d(_fixed_axes(call)).tolist()
    if x.shape.rank is not None:
        axes = [axis % (call.rank + len(axes)) for axis in axes]
    elif min(axes) < 0 <= max(axes):
        raise ValueError("its axes count from both ends, and the input's rank is not known")
    for axis in sorted(axes, key=abs):
        x = tf.expand_dims(x, axis)
    return x


def _fixed_axes(call: Call) -> Any:
    if (axes := axes_of(call)) is None and call.input(1) is not None:
        raise ValueError("its axes are computed, and must be constant")
    return axes


def _reshape(call: Call) -> Tensor:
    if call.opset < 5:
        return None
    known, shape = known_sizes(call.inputs[1]), tf.cast(call.inputs[1], tf.int32)
    if not shape.shape.is_fully_defined():
        return tf.reshape(call.x, shape) if call.get("allowzero") else None
    if known.count(-1) == 1 and len(inferred := call.get(INFERRED, ())) == len(known):
        # Beside free sizes, TFLiteConverter cannot tell what a -1 stands for.
        known[known.index(-1)] = inferred[known.index(-1)] or -1
    sizes = [shape[axis] if size is None else size for axis, size in enumerate(known)]
    if not call.get("allowzero") and (0 in known or None in known):
        if call.x.shape.rank is None:
            return None
        for axis, own in enumerate(sizes_of(call.x)[: len(known)]):
            if not known[axis]:
                sizes[axis] = (
                    own if known[axis] == 0 else tf.where(shape[axis] == 0, own, shape[axis])
                )
    return tf.reshape(call.x, sizes)


def _squeeze(call: Call) -> Tensor:
    axes = _fixed_axes(call)
    if not axes or not call.rank or call.x.shape.is_fully_defined():
        return tf.squeeze(call.x, axes)
    # With free sizes, TFLiteConverter 2.22 drops or refuses a Squeeze that follows a Transpose.
    gone = {axis % call.rank for axis in axes}
    sizes = [size for axis, size in enumerate(sizes_of(call.x)) if axis not in gone]
    if list(call.x.shape).count(None) == 1:
        sizes = [size if isinstance(size, int) else -1 for size in sizes]
    return tf.reshape(call.x, sizes)


def _flatten(call: Call) -> Tensor:
    axis = call.get("axis", 1)
    rows, columns = call.x.shape[:axis].num_elements(), call.x.shape[axis:].num_elements()
    return tf.reshape(call.x, [rows or -1, columns or -1]) if rows or columns else None


def _gather(call: Call) -> Tensor:
    x, indices, axis = call.x, call.inputs[1], call.get("axis", 0)
    if x.shape.rank is None:
        return None
    size, known = tf.cast(sizes_of(x)[axis], indices.dtype), static(indices)
    if known is not None and x.dtype.is_integer and x.shape.rank == 1 and x.shape[0]:
        # The fixed sizes of a shape that also has free ones decide branches and later shapes.
        sizes = np.array(known_sizes(x), object)[known.ravel()]
        if None not in sizes:
            return tf.constant(sizes.reshape(known.shape).astype(x.dtype.as_numpy_dtype))
    if known is None or (known < 0).any():
        indices = tf.where(indices < 0, indices + size, indices)
    return tf.gather(x, indices, axis=axis)


def _slice(call: Call) -> Tensor:
    if call.opset < 10 or not call.rank or not (count := call.inputs[1].shape.num_elements()):
        return None
    axes = range(count) if call.input(3) is None else call.constant(3)
    steps = [1] * count if call.input(4) is None else call.constant(4)
    if axes is None or steps is None:
        return None
    cuts = [slice(None)] * call.rank
    for number, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        start, stop = (_bound(bounds, number) for bounds in call.inputs[1:3])
        # TFLiteConverter 2.22 would write a SLICE of that size, which only XNNPACK can run.
        endless = isinstance(stop, int) and step > 0 and stop >= (call.x.shape[axis] or _ENDLESS)
        cuts[axis] = slice(start, None if endless else stop, step)
    if call.rank <= _MOST_SLICED_AXES:
        return call.x[tuple(cuts)]
    x = call.x
    for axis in axes:
        x = tf.gather(x, tf.range(sizes_of(x)[axis])[cuts[axis]], axis=axis)
    return x


def _bound(bounds: Tensor, index: int) -> Any:
    """One end of a slice, within int32. ONNX says "to the end" with the largest int64."""
    if (known := static(bounds)) is not None:
        return int(np.clip(known[index], -_INT32.max, _INT32.max))
    return tf.cast(tf.maximum(tf.minimum(bounds[index], _INT32.max), -_INT32.max), tf.int32)


def _split(call: Call) -> Tensor:
    axis, count = call.get("axis", 0), call.output_count
    parts = call.get("split") or call.constant(1) or call.input(1)
    if parts is None and (size := call.x.shape[axis]) and size % count:
        parts = [*[math.ceil(size / count)] * (count - 1), -1]
    return tf.split(call.x, count if parts is None else parts, axis)


def _expand(call: Call) -> Tensor:
    shape = tf.cast(call.inputs[1], tf.int32)
    return tf.broadcast_to(call.x, tf.broadcast_dynamic_shape(tf.shape(call.x), shape))


def _pad(call: Call) -> Tensor:
    pads, mode = call.constant(1), call.get("mode", "constant")
    if not pads or min(pads) < 0 or mode not in ("constant", "reflect") or not call.rank:
        return None
    axes = call.constant(3) or range(call.rank)
    pairs = [(0, 0)] * call.rank
    for number, axis in enumerate(axes):
        pairs[axis] = (pads[number], pads[number + len(axes)])
    zero = call.input(2) is None or call.constant(2) in (0, [0], [])
    return tf.pad(call.x, pairs, mode.upper(), 0 if zero else tf.reshape(call.inputs[2], []))


def _clip(call: Call) -> Tensor:
    low, high = (call.get("min"), call.get("max")) if call.opset < 11 else map(call.input, (1, 2))
    if call.x.dtype.is_floating and (static(low), static(high)) == (0, 6):
        return tf.nn.relu6(call.x)
    x = call.x if low is None else tf.maximum(call.x, low)
    return x if high is None else tf.minimum(x, high)


def _hard_sigmoid(call: Call) -> Tensor:
    alpha, beta = call.get("alpha", 0.2), call.get("beta", 0.5)
    x = call.x if math.isclose(alpha, 1 / 6, rel_tol=1e-6) else call.x * (6 * alpha)
    return tf.nn.relu6(x + 6 * beta) * (1 / 6)


def _erf(call: Call) -> Tensor:
    """Erf, which LiteRT lacks, by Abramowitz and Stegun's 7.1.26. Its error is under 1.5e-7."""
    t = 1 / (1 + 0.3275911 * tf.abs(call.x))
    series = tf.math.polyval([1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592], t)
    return tf.sign(call.x) * (1 - series * t * tf.exp(-tf.square(call.x)))


def _layer_norm(call: Call) -> Tensor:
    axes = list(range(call.get("axis", -1) % call.rank, call.rank)) if call.rank else [-1]
    centred, mean, factor = _moments(call, call.x, axes)
    y = centred * factor * call.inputs[1]
    return [y if call.input(2) is None else y + call.inputs[2], mean, factor]


def _instance_norm(call: Call) -> Tensor:
    scale, shift = (along(value, 1, call.rank) for value in call.inputs[1:])
    return normalized(call, call.x, list(range(2, call.rank))) * scale + shift


def _group_norm(call: Call) -> Tensor:
    sizes = sizes_of(call.x)
    y = normalized(call, tf.reshape(call.x, [sizes[0], call.get("num_groups"), -1]), [2])
    # Scale and shift are per group up to opset 20, and per channel since.
    y = tf.reshape(y, [sizes[0], call.inputs[1].shape[0], -1])
    return tf.reshape(y * call.inputs[1][:, None] + call.inputs[2][:, None], sizes)


def normalized(call: Call, x: Tensor, axes: list[int]) -> Tensor:
    centred, _, factor = _moments(call, x, axes)
    return centred * factor


def _moments(call: Call, x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The values less their mean, that mean, and the inverse of their standard deviation."""
    mean = tf.reduce_mean(x, axes, keepdims=True)
    centred = x - mean
    variance = tf.reduce_mean(tf.square(centred), axes, keepdims=True)
    return centred, mean, tf.math.rsqrt(variance + call.get("epsilon", 1e-5))


RULES: dict[str, Rule] = {
    **dict.fromkeys(REDUCTIONS, _reduce),
    "Clip": _clip,
    "Erf": _erf,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Gelu": lambda call: tf.nn.gelu(call.x, approximate=call.get("approximate") == "tanh"),
    "Gemm": _gemm,
    "GroupNormalization": _group_norm,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda call: call.x * tf.nn.relu6(call.x + 3) * (1 / 6),
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "MatMul": lambda call: per_channel_product(*call.inputs),
    "Mish": lambda call: call.x * tf.tanh(tf.nn.softplus(call.x)),
    "Pad": _pad,
    "PRelu": lambda call: tf.nn.relu(call.x) - call.inputs[1] * tf.nn.relu(-call.x),
    "Reshape": _reshape,
    "Shape": lambda call: shape_from(call, sizes_of(call.x)) if call.rank else None,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
}
