"""Convolutions, pools and resizing as single channels-last TensorFlow ops."""

from collections.abc import Sequence

import tensorflow as tf

from gatecast_stages.tensorflow.from_onnx.call import Call, Rule, Tensor, sizes_of, transposed

_SAMPLING = {
    ("nearest", "asymmetric", "floor"): (False, False),
    ("nearest", "half_pixel", "round_prefer_ceil"): (False, True),
    ("nearest", "tf_half_pixel_for_nn", "floor"): (False, True),
    ("nearest", "align_corners", "round_prefer_ceil"): (True, False),
    ("linear", "asymmetric", None): (False, False),
    ("linear", "half_pixel", None): (False, True),
    ("linear", "pytorch_half_pixel", None): (False, True),
    ("linear", "align_corners", None): (True, False),
}
"""From ONNX's mode, coordinates and rounding to `align_corners` and `half_pixel_centers`."""


def convolution(call: Call) -> Tensor:
    weights, groups = call.inputs[1], call.get("group", 1)
    if call.rank not in (3, 4) or not weights.shape.is_fully_defined():
        return None
    filters, depth, *kernel = weights.shape
    strides, dilations = _in_2d(call.get("strides")), _in_2d(call.get("dilations"))
    depthwise = groups > 1 and depth == 1
    if call.get("auto_pad") == "SAME_LOWER" or (depthwise and max(strides) > 1 < max(dilations)):
        return None
    spans = [(size - 1) * gap + 1 for size, gap in zip(_in_2d(kernel), dilations, strict=True)]
    x, padding = _padded(call, spans, strides)
    weights = transposed(weights, [*range(2, call.rank), 1, 0])
    shape = [*_in_2d(kernel), groups if depthwise else depth, -1 if depthwise else filters]
    weights = _reshaped(weights, shape)
    if depthwise:
        y = tf.nn.depthwise_conv2d(x, weights, [1, *strides, 1], padding, dilations=dilations)
    else:
        y = tf.nn.conv2d(x, weights, strides, padding, dilations=dilations)
    return _result(call, y if call.input(2) is None else tf.nn.bias_add(y, call.inputs[2]))


def pool(call: Call) -> Tensor:
    plain = call.output_count == 1 and max(_in_2d(call.get("dilations"))) == 1
    if call.rank not in (3, 4) or not plain or call.get("auto_pad") == "SAME_LOWER":
        return None
    kernel, strides = _in_2d(call.get("kernel_shape")), _in_2d(call.get("strides"))
    if call.get("ceil_mode") or not call.x.dtype.is_floating:
        return None
    if call.op == "MaxPool":
        # Zero padding is exact after a ReLU, and LiteRT has a fast kernel only for that.
        rectified = call.layouts.last(call.x).op.type in ("Relu", "Relu6")
        x, padding = _padded(call, kernel, strides, 0 if rectified else call.x.dtype.min)
        return _result(call, tf.nn.max_pool2d(x, kernel, strides, padding))
    counted = call.get("count_include_pad", 0)
    if counted and call.get("auto_pad") == "SAME_UPPER":
        return None
    x, padding = _padded(call, kernel, strides, same=not counted)
    if not counted and padding == "VALID" and any(call.get("pads", ())):
        return None
    return _result(call, tf.nn.avg_pool2d(x, kernel, strides, padding))


def resize(call: Call) -> Tensor:
    mode = call.get("mode", "nearest")
    rounding = call.get("nearest_mode", "round_prefer_floor") if mode == "nearest" else None
    sampling = _SAMPLING.get(
        (mode, call.get("coordinate_transformation_mode", "half_pixel"), rounding)
    )
    unusual = call.get("antialias") or call.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    if call.opset < 11 or call.rank != 4 or not sampling or unusual or call.get("axes"):
        return None
    x, scales = call.layouts.last(call.x), call.constant(2)
    if scales and scales[:2] == [1, 1] and all(scale.is_integer() for scale in scales):
        size = [side * int(scale) for side, scale in zip(sizes_of(x)[1:3], scales[2:], strict=True)]
    elif not scales and call.input(3) is not None:
        size = (call.constant(3) or tf.cast(call.inputs[3], tf.int32))[2:]
    else:
        return None
    op = tf.raw_ops.ResizeNearestNeighbor if mode == "nearest" else tf.raw_ops.ResizeBilinear
    y = op(images=x, size=size, align_corners=sampling[0], half_pixel_centers=sampling[1])
    return call.layouts.first(tf.cast(y, x.dtype))


def _padded(
    call: Call, spans: Sequence[int], strides: Sequence[int], value: float = 0, same: bool = True
) -> tuple[Tensor, str]:
    """The input as a channels-last image, and the padding that the op is to add itself."""
    x = call.layouts.last(call.x)
    x = x if call.rank == 4 else tf.expand_dims(x, 1)
    if call.get("auto_pad") == "SAME_UPPER":
        return x, "SAME"
    pads = call.get("pads") or [0, 0] * (call.rank - 2)
    pairs = [(0, 0), tuple(pads)] if call.rank == 3 else [tuple(pads[::2]), tuple(pads[1::2])]
    if not any(pads):
        return x, "VALID"
    if same and pairs == list(map(_same_padding, x.shape[1:3], spans, strides)):
        return x, "SAME"
    return tf.pad(x, [(0, 0), *pairs, (0, 0)], constant_values=value), "VALID"


def _same_padding(size: int | None, span: int, stride: int) -> tuple[int, int] | None:
    if size is None and stride > 1:
        return None
    total = max(span - ((size or 0) % stride or stride), 0)
    return total // 2, total - total // 2


def _reshaped(weights: Tensor, shape: list[int]) -> Tensor:
    value = tf.get_static_value(weights)
    return tf.reshape(weights, shape) if value is None else tf.constant(value.reshape(shape))


def _result(call: Call, y: Tensor) -> Tensor:
    return call.layouts.first(y if call.rank == 4 else tf.squeeze(y, [1]))


def _in_2d(values: Sequence[int] | None) -> list[int]:
    return [1, 1, *(values or ())][-2:]


RULES: dict[str, Rule] = {"Conv": convolution, "MaxPool": pool, "AveragePool": pool}
