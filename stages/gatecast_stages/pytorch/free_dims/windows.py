"""Padding and pooling. Each function takes an emitter, and then the ATen op's own arguments."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from litert_torch.backend.lowerings.utils import numpy_array_constant

from gatecast_stages.pytorch.free_dims.emitting import FREE, Emitter

Pair = Sequence[int]


def pad(emit: Emitter, x: Any, widths: Sequence[int], value: float = 0) -> Any:
    """Pads a tensor. ATen lists the widths from the last axis backwards."""
    if not all(isinstance(width, int) and width >= 0 for width in widths):
        raise NotImplementedError("padding that crops, or that depends on a free dimension")
    pairs = np.zeros((x.type.rank, 2), np.int32)
    pairs[::-1].flat[: len(widths)] = widths
    shape = [n if n == FREE else n + int(sum(p)) for n, p in zip(x.type.shape, pairs, strict=True)]
    if not value:
        return emit.op("pad", x, numpy_array_constant(pairs), shape=shape)
    return emit.op("padv2", x, numpy_array_constant(pairs), emit.cast(value), shape=shape)


def max_pool(
    emit: Emitter,
    x: Any,
    size: Pair,
    stride: Pair = (),
    padding: Pair = (0,),
    dilation: Pair = (1,),
    ceil_mode: bool = False,
) -> Any:
    if ceil_mode or max(dilation) > 1:
        raise NotImplementedError("max pooling with ceil_mode or dilation, and a free dimension")
    return _pool(emit, "max_pool_2d", x, size, stride, padding, -math.inf), None


def average_pool(
    emit: Emitter,
    x: Any,
    size: Pair,
    stride: Pair = (),
    padding: Pair = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if ceil_mode or divisor_override or (any(padding) and not count_include_pad):
        raise NotImplementedError("average pooling over uneven windows, with a free dimension")
    return _pool(emit, "average_pool_2d", x, size, stride, padding, 0)


def _pool(
    emit: Emitter, name: str, x: Any, size: Pair, stride: Pair, padding: Pair, fill: float
) -> Any:
    """Pools with the channels last, as LiteRT does. The converter cancels the transposes."""
    order, stride = (0, 2, 3, 1), stride or size
    x = emit.op("transpose", x, emit.ints(order), shape=[x.type.shape[axis] for axis in order])
    if any(padding):
        x = pad(emit, x, [0, 0, *[padding[-1]] * 2, *[padding[0]] * 2], fill)
    pooled = emit.op(
        name,
        x,
        shape=[emit.shape[axis] for axis in order],
        filter_height=size[0],
        filter_width=size[-1],
        stride_h=stride[0],
        stride_w=stride[-1],
        padding="VALID",
        fused_activation_function="NONE",
    )
    return emit.op("transpose", pooled, emit.ints((0, 3, 1, 2)))


LOWERINGS: dict[str, Callable[..., Any]] = {
    "constant_pad_nd": pad,
    "max_pool2d_with_indices": max_pool,
    "avg_pool2d": average_pool,
}
