"""Convolutions, pools and resizing as single channels-last TensorFlow ops."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.tensor_util import constant_value_as_shape

from gatecast_stages.tensorflow.from_onnx.call import Call, Rule, Tensor, sizes_of, transposed

Pads = list[tuple[Any, Any]]
"""Before and after, for height and width. A width is a tensor where it depends on a free size."""

_NONE: Pads = [(0, 0), (0, 0)]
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
    if depthwise and call.rank == 3:
        strides = [strides[1]] * 2  # TensorFlow wants them equal, and the height is 1.
    if depthwise and max(strides) > 1 < max(dilations):
        return None
    depthwise = depthwise and strides[0] == strides[1]  # A grouped convolution takes any strides.
    spans = [(size - 1) * gap + 1 for size, gap in zip(_in_2d(kernel), dilations, strict=True)]
    x = _image(call)
    if x.shape[3] is None:  # LiteRT needs the depth, which a reshape to -1 hides.
        x = tf.reshape(x, [*sizes_of(x)[:3], groups * depth])
    x, padding = _padded(x, _pads(call, x, spans, strides), spans, strides)
    weights = transposed(weights, [*range(2, call.rank), 1, 0])
    shape = [*_in_2d(kernel), groups if depthwise else depth, -1 if depthwise else filters]
    weights = _reshaped(weights, shape)
    if depthwise:
        y = tf.nn.depthwise_conv2d(x, weights, [1, *strides, 1], padding, dilations=dilations)
    else:
        y = tf.nn.conv2d(x, weights, strides, padding, dilations=dilations)
    # Without oneDNN, Grappler would fuse a BiasAdd into a kernel that refuses groups.
    add = tf.add if groups > 1 and not depthwise else tf.nn.bias_add
    return _result(call, y if call.input(2) is None else add(y, call.inputs[2]))


def pool(call: Call) -> Tensor:
    """A pool over one or two axes, with any padding."""
    plain = call.output_count == 1 and max(_in_2d(call.get("dilations"))) == 1
    if call.rank not in (3, 4) or not plain or not call.x.dtype.is_floating:
        return None
    kernel, strides = _in_2d(call.get("kernel_shape")), _in_2d(call.get("strides"))
    x = _image(call)
    pads = _pads(call, x, kernel, strides)
    extra = list(map(overhang, sizes_of(x)[1:3], pads, kernel, strides))
    whole = [(a, b + c) for (a, b), (_, c) in zip(pads, extra, strict=True)]
    if not call.get("ceil_mode"):
        whole, extra = pads, _NONE
    if call.op == "MaxPool":
        # Zero padding is exact after a ReLU, and LiteRT has a fast kernel only for that.
        floor = 0 if x.op.type in ("Relu", "Relu6") else x.dtype.min
        x, padding = _padded(x, whole, kernel, strides, floor)
        return _result(call, tf.nn.max_pool2d(x, kernel, strides, padding))
    counted = call.get("count_include_pad")
    if not counted and _is_same(x, whole, kernel, strides):
        return _result(call, tf.nn.avg_pool2d(x, kernel, strides, "SAME"))
    y = tf.nn.avg_pool2d(_pad(x, whole), kernel, strides, "VALID")
    if not _is_none(extra if counted else whole):
        ones = tf.ones([1, *sizes_of(x)[1:3], 1], x.dtype)
        y /= tf.nn.avg_pool2d(_pad(_pad(ones, pads, counted), extra), kernel, strides, "VALID")
    return _result(call, y)


def resize(call: Call) -> Tensor:
    mode = call.get("mode", "nearest")
    rounding = call.get("nearest_mode", "round_prefer_floor") if mode == "nearest" else None
    coordinates = call.get("coordinate_transformation_mode", "half_pixel")
    if (coordinates, rounding) == ("half_pixel", "round_prefer_floor") and call.constant(2):
        rounding = "round_prefer_ceil"  # Scales must be whole, and then no pixel is a tie.
    sampling = _SAMPLING.get((mode, coordinates, rounding))
    unusual = call.get("antialias") or call.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    if call.opset < 11 or call.rank != 4 or not sampling or unusual or call.get("axes"):
        return None
    x, scales = call.layouts.last(call.x), call.constant(2)
    if scales and scales[:2] == [1, 1] and all(scale.is_integer() for scale in scales):
        size = [side * int(scale) for side, scale in zip(sizes_of(x)[1:3], scales[2:], strict=True)]
    elif not scales and call.input(3) is not None:
        size = (call.constant(3) or tf.cast(call.inputs[3], tf.int32))[2:]
        wanted = constant_value_as_shape(call.inputs[3]).with_rank(4)
        if call.x.shape[1] is None or not wanted[:2].is_compatible_with(call.x.shape[:2]):
            return None  # It resizes other axes, as it does in a picture with its channels last.
        known = wanted[2:]
        if coordinates == "pytorch_half_pixel" and 1 in known:
            # A single row or column is taken from the first, and not from the middle.
            x = x[:, *(slice(1 if side == 1 else None) for side in known)]
    else:
        return None
    op = tf.raw_ops.ResizeNearestNeighbor if mode == "nearest" else tf.raw_ops.ResizeBilinear
    y = op(images=x, size=size, align_corners=sampling[0], half_pixel_centers=sampling[1])
    return call.layouts.first(tf.cast(y, x.dtype))


def _image(call: Call) -> Tensor:
    """The input, channels-last and with two spatial axes."""
    x = call.layouts.last(call.x)
    return x if call.rank == 4 else tf.expand_dims(x, 1)


def _pads(call: Call, x: Tensor, spans: Sequence[int], strides: Sequence[int]) -> Pads:
    if call.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER"):
        same = list(map(same_padding, sizes_of(x)[1:3], spans, strides))
        return same if call.get("auto_pad") == "SAME_UPPER" else [(b, a) for a, b in same]
    pads = call.get("pads") or [0, 0] * (call.rank - 2)
    return [(0, 0), *zip(pads[: call.rank - 2], pads[call.rank - 2 :], strict=True)][-2:]


def same_padding(size: Any, span: int, stride: int) -> tuple[Any, Any]:
    total = span - 1 if stride == 1 else span - 1 - (size - 1) % stride
    total = max(total, 0) if isinstance(total, int) else tf.maximum(total, 0)
    return total // 2, total - total // 2


def overhang(size: Any, pads: tuple[Any, Any], span: int, stride: int) -> tuple[Any, Any]:
    """How far `ceil_mode` lets the last window reach past the padding. It must start before it."""
    extra = (span - size - sum(pads)) % stride
    inside = pads[1] + extra < span
    return 0, extra * (inside if isinstance(inside, bool) else tf.cast(inside, tf.int32))


def _padded(
    x: Tensor, pads: Pads, spans: Sequence[int], strides: Sequence[int], value: float = 0
) -> tuple[Tensor, str]:
    """The op's input, and the padding that the op is to add itself."""
    return (x, "SAME") if _is_same(x, pads, spans, strides) else (_pad(x, pads, value), "VALID")


def _pad(x: Tensor, pads: Pads, value: float | None = 0) -> Tensor:
    return x if _is_none(pads) else tf.pad(x, [(0, 0), *pads, (0, 0)], constant_values=value or 0)


def _is_same(x: Tensor, pads: Pads, spans: Sequence[int], strides: Sequence[int]) -> bool:
    same = list(map(same_padding, sizes_of(x)[1:3], spans, strides))
    return _is_fixed([*same, *pads]) and pads == same and not _is_none(pads)


def _is_none(pads: Pads) -> bool:
    return _is_fixed(pads) and pads == _NONE


def _is_fixed(pads: Pads) -> bool:
    return all(isinstance(width, int) for pair in pads for width in pair)


def _reshaped(weights: Tensor, shape: list[int]) -> Tensor:
    value = tf.get_static_value(weights)
    return tf.reshape(weights, shape) if value is None else tf.constant(value.reshape(shape))


def _result(call: Call, y: Tensor) -> Tensor:
    return call.layouts.first(y if call.rank == 4 else tf.squeeze(y, [1]))


def _in_2d(values: Sequence[int] | None) -> list[int]:
    return [1, 1, *(values or ())][-2:]


RULES: dict[str, Rule] = {"MaxPool": pool, "AveragePool": pool, "Resize": resize}
