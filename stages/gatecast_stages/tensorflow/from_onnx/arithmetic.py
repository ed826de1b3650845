"""The arithmetic that LiteRT has no op for, written with the ops that it has."""

from collections.abc import Callable
from functools import reduce
from itertools import permutations

import tensorflow as tf

from gatecast_stages.tensorflow.from_onnx.call import Call, Rule, Tensor, sizes_of, static

_LARGEST_DETERMINANT = 4


def _cosine_of(sine: Tensor) -> Tensor:
    return tf.sqrt((1 - sine) * (1 + sine))


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "Acos": lambda x: tf.atan2(_cosine_of(x), x),
    "Acosh": lambda x: tf.math.log(x + tf.sqrt(x - 1) * tf.sqrt(x + 1)),
    "Asin": lambda x: tf.atan2(x, _cosine_of(x)),
    "Asinh": lambda x: tf.sign(x) * tf.math.log(tf.abs(x) + tf.sqrt(x * x + 1)),
    "Atan": lambda x: tf.atan2(x, tf.ones_like(x)),
    "Atanh": lambda x: tf.math.log((1 + x) / (1 - x)) * 0.5,
    "Cosh": lambda x: (tf.exp(x) + tf.exp(-x)) * 0.5,
    "IsNaN": lambda x: tf.not_equal(x, x),
    "Max": lambda *inputs: reduce(tf.maximum, inputs),
    "Mean": lambda *inputs: reduce(tf.add, inputs) / len(inputs),
    "Min": lambda *inputs: reduce(tf.minimum, inputs),
    "Sinh": lambda x: tf.tanh(x) * (tf.exp(x) + tf.exp(-x)) * 0.5,
    "Softplus": lambda x: tf.nn.relu(x) + tf.math.log(1 + tf.exp(-tf.abs(x))),
    "Sum": lambda *inputs: reduce(tf.add, inputs),
    "Tan": lambda x: tf.sin(x) / tf.cos(x),
    "Where": tf.where,
    "Xor": lambda a, b: (a | b) & ~(a & b),
}


def _is_inf(call: Call) -> Tensor:
    """Compare with the largest number, since TFLiteConverter keeps no infinite constant."""
    ends = ((call.x, "detect_positive"), (-call.x, "detect_negative"))
    found = [x > x.dtype.max for x, wanted in ends if call.get(wanted, 1)]
    return reduce(tf.logical_or, found) if found else tf.zeros_like(call.x, tf.bool)


def _divide(call: Call) -> Tensor:
    """Divide integers, which LiteRT does in 32 bits only. They are nearly always sizes."""
    if call.x.dtype.is_floating or call.opset < 7:
        return None
    x, y = (tf.cast(value, tf.int32) for value in call.inputs)
    return tf.cast(tf.raw_ops.Div(x=x, y=y), call.x.dtype)


def _remainder(call: Call) -> Tensor:
    x, y = call.inputs
    if not call.get("fmod"):
        return tf.math.floormod(x, y)
    rest = tf.math.floormod(tf.maximum(x, -x), tf.maximum(y, -y))
    return tf.where(x < 0, -rest, rest)


def _power(call: Call) -> Tensor:
    x, exponent = call.inputs
    if x.dtype.is_floating:
        return tf.pow(x, tf.cast(exponent, x.dtype))
    exact = tf.int32 if exponent.dtype.is_integer else tf.float32
    return tf.cast(tf.pow(tf.cast(x, exact), tf.cast(exponent, exact)), x.dtype)


def _softmax(call: Call) -> Tensor:
    if call.opset < 13 or call.x.dtype != tf.float64:
        return None
    return tf.cast(tf.nn.softmax(tf.cast(call.x, tf.float32), call.get("axis", -1)), tf.float64)


def _log_softmax(call: Call) -> Tensor:
    if call.opset < 13:
        return None
    axis = call.get("axis", -1)
    shifted = call.x - tf.reduce_max(call.x, axis, keepdims=True)
    return shifted - tf.math.log(tf.reduce_sum(tf.exp(shifted), axis, keepdims=True))


def _lp_normalization(call: Call) -> Tensor:
    x, axis, squared = call.x, call.get("axis", -1), call.get("p", 2) == 2
    total = tf.reduce_sum(x * x if squared else tf.abs(x), axis, keepdims=True)
    return x / tf.maximum(tf.sqrt(total) if squared else total, 1e-30)


def _local_response(call: Call) -> Tensor:
    size, count = call.get("size"), sizes_of(call.x)[1]
    x = call.layouts.last(call.x)
    squares = tf.pad(x * x, [*[(0, 0)] * (call.rank - 1), ((size - 1) // 2, size // 2)])
    total = reduce(tf.add, (squares[..., start : start + count] for start in range(size)))
    base = call.get("bias", 1.0) + total * (call.get("alpha", 1e-4) / size)
    return call.layouts.first(x * tf.pow(base, -call.get("beta", 0.75)))


def _determinant(x: Tensor) -> Tensor:
    size = x.shape[-1]
    if size is None or size > _LARGEST_DETERMINANT:
        return tf.linalg.det(x)
    if size == 1:
        return x[..., 0, 0]
    others = ([j for j in range(size) if j != i] for i in range(size))
    minors = (_determinant(tf.gather(x[..., 1:, :], columns, axis=-1)) for columns in others)
    return reduce(tf.add, ((-1) ** i * x[..., 0, i] * minor for i, minor in enumerate(minors)))


def _product_with_vector(call: Call) -> Tensor:
    a, b = call.inputs
    if b.shape.rank == 1:
        return tf.reduce_sum(a * b, -1)
    return tf.squeeze(a[None] @ b, -2) if a.shape.rank == 1 else None


def _dropout(call: Call) -> list[Tensor]:
    if call.constant(2) and call.constant(1) != 0:
        raise ValueError("it is in training mode. Export the model for inference")
    return [call.x, tf.ones_like(call.x, tf.bool)]


def _range(call: Call) -> Tensor:
    start, limit, step = (tf.reshape(value, []) for value in call.inputs)
    if static(step) == 1 and start.dtype.is_integer:
        return tf.range(start, tf.maximum(start, limit))
    count = tf.math.ceil(tf.cast(limit - start, tf.float32) / tf.cast(step, tf.float32))
    return start + step * tf.cast(tf.range(tf.maximum(tf.cast(count, tf.int32), 0)), start.dtype)


def _quantize_dynamically(call: Call) -> list[Tensor]:
    low, high = tf.minimum(tf.reduce_min(call.x), 0), tf.maximum(tf.reduce_max(call.x), 0)
    scale = tf.where(high > low, (high - low) / 255, 1.0)
    zero = tf.cast(tf.round(-low / scale), tf.uint8)
    return [_quantize(call.changed([call.x, scale, zero])), scale, zero]


def _quantize(call: Call) -> Tensor:
    """Quantize by one scale that is computed, and so cannot be a range of LiteRT's."""
    if (zero := call.input(2)) is None or zero.shape.num_elements() != 1:
        return None
    codes = tf.round(call.x / call.inputs[1]) + tf.cast(zero, call.x.dtype)
    return tf.cast(tf.minimum(tf.maximum(codes, zero.dtype.min), zero.dtype.max), zero.dtype)


def _above(call: Call, threshold: float, value: Tensor, otherwise: Tensor = 0.0) -> Tensor:
    return tf.where(call.x > threshold, value, otherwise)


def _shrink(call: Call) -> Tensor:
    x, bias, limit = call.x, call.get("bias", 0.0), call.get("lambd", 0.5)
    return _above(call, limit, x - bias, tf.where(x < -limit, x + bias, tf.zeros_like(x)))


def _exponential_unit(x: Tensor, gain: float, width: float = 1) -> Tensor:
    if gain == width == 1:
        return tf.nn.elu(x)
    return tf.nn.relu(x) + gain * (tf.exp(tf.minimum(x, 0) / width) - 1)


def _scale_after_sixth(call: Call) -> Tensor:
    """Spells a factor near 1 that follows a hard-swish as one for each place on the last axis.

    Grappler 2.22 would join it with the 1/6, take anything within 0.01 of that for a plain
    hard-swish, and lose the factor.
    """
    for x, factor in permutations(call.inputs):
        fits = x.shape.rank == 4 and _is_near(factor, 1) and factor.shape.rank <= 4
        if fits and any(_is_near(part, 1 / 6) for part in _factors(x, depth=2)):
            return x * tf.tile(tf.reshape(factor, [1]), sizes_of(x)[-1:])
    return None


def _factors(x: Tensor, depth: int) -> list[Tensor]:
    if not depth or x.op.type != "Mul":
        return [x]
    return [factor for part in x.op.inputs for factor in _factors(part, depth - 1)]


def _is_near(x: Tensor, number: float) -> bool:
    value = static(x) if x.shape.num_elements() == 1 else None
    return value is not None and abs(value.item() - number) < 0.07 * number


RULES: dict[str, Rule] = {
    **dict.fromkeys(_FORMULAS, lambda call: _FORMULAS[call.op](*call.inputs)),
    "CastLike": lambda call: tf.cast(call.x, call.inputs[1].dtype),
    "Celu": lambda call: _exponential_unit(call.x, *[call.get("alpha", 1.0)] * 2),
    "Det": lambda call: _determinant(call.x),
    "Div": _divide,
    "Dropout": _dropout,
    "DynamicQuantizeLinear": _quantize_dynamically,
    "Elu": lambda call: _exponential_unit(call.x, call.get("alpha", 1.0)),
    "IsInf": _is_inf,
    "LogSoftmax": _log_softmax,
    "LpNormalization": _lp_normalization,
    "LRN": _local_response,
    "Mul": _scale_after_sixth,
    "MatMul": _product_with_vector,
    "Mod": _remainder,
    "Pow": _power,
    "Range": _range,
    "Selu": lambda call: (
        call.get("gamma", 1.050701) * _exponential_unit(call.x, call.get("alpha", 1.6732632))
    ),
    "QuantizeLinear": _quantize,
    "Shrink": _shrink,
    "Softmax": _softmax,
    "Swish": lambda call: call.x * tf.sigmoid(call.x * call.get("alpha", 1.0)),
    "ThresholdedRelu": lambda call: _above(call, call.get("alpha", 1.0), call.x),
}
