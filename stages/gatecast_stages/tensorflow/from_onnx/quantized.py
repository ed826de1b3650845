"""QuantizeLinear and DequantizeLinear as fake-quant ops, from which LiteRT takes the ranges."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from gatecast_stages.runner import Array
from gatecast_stages.tensorflow.from_onnx.call import Call, Rule, Tensor, sizes_of, static


def per_channel_product(x: Tensor, weights: Tensor, bias: Tensor = None) -> Tensor:
    """A per-channel MatMul as a 1 x 1 convolution, since TFLiteConverter 2.22 fails on it."""
    if weights.op.type != "FakeQuantWithMinMaxVarsPerChannel" or weights.shape.rank != 2:
        return None
    (values, low, high), narrow = weights.op.inputs, weights.op.get_attr("narrow_range")
    kernel = tf.quantization.fake_quant_with_min_max_vars_per_channel(
        static(values)[None, None], low, high, narrow_range=narrow
    )
    y = tf.nn.conv2d(tf.reshape(x, [-1, 1, 1, weights.shape[0]]), kernel, 1, "VALID")
    shape = [*sizes_of(x)[:-1], weights.shape[1]]
    if bias is None:
        return tf.reshape(y, shape)
    return tf.reshape(y + bias, shape) if bias.shape.rank < 2 else tf.reshape(y, shape) + bias


def _quantize(call: Call) -> Tensor:
    grid = _grid(call, "uint8")
    if not grid or grid[0].size > 1 or grid[1].itemsize > 1:
        return None
    return _codes(call, call.x, grid[0].item(), grid[1].item(), grid[1].dtype)


def padded_codes(call: Call, translate: Callable[[Call], list[Tensor]]) -> list[Tensor]:
    """Pad the values with zero where a node pads codes with their zero point. Otherwise empty."""
    known = call.dequantized.get(call.x.ref()) if call.op == "Pad" else None
    if not known or call.constant(2) != known[2]:
        return []
    values, scale, zero = known
    (padded,) = translate(
        call.changed([values, call.inputs[1], tf.constant(0.0), *call.inputs[3:]])
    )
    return [_codes(call, padded, scale, zero, np.dtype(call.x.dtype.name))]


def _codes(call: Call, values: Tensor, scale: float, zero: int, dtype: np.dtype[Any]) -> Tensor:
    low, high = ((code - zero) * scale for code in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    x = tf.quantization.fake_quant_with_min_max_vars(values, low, high)
    # The codes themselves are pruned, unless something other than DequantizeLinear reads them.
    quantized = tf.cast(tf.round(x / scale) + float(zero), dtype)
    call.dequantized[quantized.ref()] = (x, scale, zero)
    return quantized


def _dequantize(call: Call) -> Tensor:
    if not (grid := _grid(call, call.x.dtype.name)):
        return None
    scale, zero = grid
    if (codes := static(call.x)) is not None:
        return _weights(codes, scale, zero, call.get("axis", 1) if scale.size > 1 else -1)
    x, *known = call.dequantized.get(call.x.ref(), (None,))
    return x if scale.size == 1 and known == [scale.item(), zero.item()] else None


def _weights(codes: Array, scale: Array, zero: Array, axis: int) -> Tensor:
    """Fake-quantize weights, channels last, since only that axis can have per-channel ranges."""
    order = list(range(codes.ndim))
    order += [order.pop(axis)] if order else []
    scale, points = np.squeeze(scale), np.squeeze(zero).astype(np.float32)
    values = tf.constant((codes.transpose(order).astype(np.float32) - points) * scale)
    if codes.itemsize == 1:
        limits = np.iinfo(codes.dtype)
        # TensorFlow shifts a range that leaves out zero, which would clip the largest code.
        narrow = bool(min(codes.min(), zero.min()) > limits.min)
        ends = [(code - points) * scale for code in (limits.min + narrow, limits.max)]
        fake_quant = tf.quantization.fake_quant_with_min_max_vars
        if scale.ndim:
            fake_quant = tf.quantization.fake_quant_with_min_max_vars_per_channel
        values = fake_quant(values, *ends, narrow_range=narrow)
    back = np.argsort(order).tolist()
    return values if back == order == sorted(order) else tf.transpose(values, back)


def _integer_product(call: Call) -> Tensor:
    """Multiplies in float32, as LiteRT has no int32 MatMul. A sum past 2**24 keeps seven digits."""
    a, b = (tf.cast(x, tf.float32) for x in call.inputs[:2])
    if (zero := call.input(2)) is not None:
        a -= tf.cast(zero[:, None] if zero.shape.rank == 1 else zero, tf.float32)
    if (zero := call.input(3)) is not None:
        b -= tf.cast(zero, tf.float32)
    return tf.cast(tf.matmul(a, b), tf.int32)


def _grid(call: Call, dtype: str) -> tuple[Array, Array] | None:
    scale = static(call.inputs[1])
    zero = np.zeros((), dtype) if call.input(2) is None else static(call.inputs[2])
    plain = not call.get("block_size") and not call.get("output_dtype")
    if scale is None or zero is None or not plain or scale.dtype != np.float32:
        return None
    return (scale, zero) if zero.dtype.kind in "iu" else None


RULES: dict[str, Rule] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "MatMulInteger": _integer_product,
}
