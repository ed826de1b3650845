"""The ops that compute. Each function takes an emitter, and then the ATen op's own arguments."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from gatecast_stages.pytorch.free_dims.emitting import Emitter

_UNARY = {
    "tanh": "tanh", "sigmoid": "logistic", "relu": "relu", "rsqrt": "rsqrt", "sqrt": "sqrt",
    "exp": "exp", "log": "log", "neg": "neg", "sin": "sin", "cos": "cos",
    "logical_not": "logical_not", "hardswish": "hard_swish",
}  # fmt: skip
_BINARY = {
    "add": "add", "sub": "sub", "mul": "mul", "div.Tensor": "div", "div.Scalar": "div",
    "pow": "pow", "maximum": "maximum", "minimum": "minimum",
    "logical_and": "logical_and", "logical_or": "logical_or",
}  # fmt: skip
_BITWISE = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_not": "logical_not"}
_COMPARISONS = {
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater",
    "ge": "greater_equal",
}  # fmt: skip
_REDUCTIONS = {
    "sum.dim_IntList": "sum", "mean.dim": "mean", "amax": "reduce_max", "amin": "reduce_min",
}  # fmt: skip


def unary(name: str, emit: Emitter, x: Any) -> Any:
    return emit.op(name, emit.cast(x))


def binary(name: str, emit: Emitter, x: Any, y: Any, alpha: float = 1) -> Any:
    if alpha != 1:
        y = emit.cast(y)
        y = emit.binary("mul", y, alpha, y.type.shape)
    return emit.binary(name, x, y)


def bitwise(name: str, emit: Emitter, *inputs: Any) -> Any:
    if emit.dtype != torch.bool:
        raise NotImplementedError(f"{emit.node.target} on integers with a free dimension")
    return emit.op(name, *map(emit.cast, inputs))


def compare(name: str, emit: Emitter, x: Any, y: Any) -> Any:
    values = (getattr(arg, "meta", {"val": arg})["val"] for arg in emit.node.args)
    dtype = torch.result_type(*(0 if isinstance(v, torch.SymInt) else v for v in values))
    return emit.op(name, emit.cast(x, dtype), emit.cast(y, dtype))


def reduce(
    name: str, emit: Emitter, x: Any, dim: Sequence[int] = (), keepdim: bool = False, **_: Any
) -> Any:
    axes = [axis % x.type.rank for axis in dim or range(x.type.rank)]
    return emit.op(name, emit.cast(x), emit.ints(axes), keep_dims=keepdim)


def clamp(emit: Emitter, x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else emit.binary("maximum", x, min)
    return x if max is None else emit.binary("minimum", x, max)


def softmax(emit: Emitter, x: Any, dim: int, half_to_float: bool = False) -> Any:
    axis = dim % x.type.rank
    if axis == x.type.rank - 1:
        return emit.op("softmax", x, beta=1.0)
    kept = [1 if index == axis else size for index, size in enumerate(emit.shape)]
    peak = emit.op("reduce_max", x, emit.ints([axis]), shape=kept, keep_dims=True)
    powers = emit.op("exp", emit.binary("sub", x, peak))
    total = emit.op("sum", powers, emit.ints([axis]), shape=kept, keep_dims=True)
    return emit.binary("div", powers, total)


def layer_norm(emit: Emitter, x: Any, sizes: Any, weight: Any, bias: Any, eps: float) -> Any:
    outer = x.type.rank - len(sizes)
    axes, kept = emit.ints(range(outer, x.type.rank)), [*emit.shape[:outer], *[1] * len(sizes)]
    mean = emit.op("mean", x, axes, shape=kept, keep_dims=True)
    centred = emit.binary("sub", x, mean)
    variance = emit.op("mean", emit.op("square", centred), axes, shape=kept, keep_dims=True)
    scale = emit.op("rsqrt", emit.binary("add", variance, eps, kept), shape=kept)
    return _affine(emit, emit.binary("mul", centred, scale), weight, bias), mean, scale


def batch_norm(
    emit: Emitter, x: Any, weight: Any, bias: Any, mean: Any, var: Any, momentum: float, eps: float
) -> Any:
    """Normalises by a product and a sum, which the converter folds into a convolution."""
    flat = mean.type.shape
    scale = emit.op("rsqrt", emit.binary("add", var, eps, flat), shape=flat)
    scale = scale if weight is None else emit.binary("mul", scale, weight, flat)
    shift = emit.binary(
        "sub", 0 if bias is None else bias, emit.binary("mul", mean, scale, flat), flat
    )
    shape = [*flat, *[1] * (x.type.rank - 2)]
    return _affine(emit, x, *(emit.reshape(v, shape, shape) for v in (scale, shift))), None, None


def _affine(emit: Emitter, x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else emit.binary("mul", x, weight)
    return x if bias is None else emit.binary("add", x, bias)


def matmul(emit: Emitter, x: Any, y: Any) -> Any:
    return emit.op("batch_matmul", x, y, adj_x=False, adj_y=False)


def gelu(emit: Emitter, x: Any, approximate: str = "none") -> Any:
    return emit.op("gelu", x, approximate=approximate != "none")


def where(emit: Emitter, condition: Any, x: Any, y: Any) -> Any:
    return emit.op("select_v2", condition, emit.cast(x), emit.cast(y))


def cumsum(emit: Emitter, x: Any, dim: int, **_: Any) -> Any:
    axis = emit.cast(dim % x.type.rank, torch.int32)
    return emit.op("cumsum", emit.cast(x), axis, exclusive=False, reverse=False)


LOWERINGS: dict[str, Callable[..., Any]] = {
    **{aten: partial(unary, name) for aten, name in _UNARY.items()},
    **{aten: partial(binary, name) for aten, name in _BINARY.items()},
    **{aten: partial(bitwise, name) for aten, name in _BITWISE.items()},
    **{aten: partial(compare, name) for aten, name in _COMPARISONS.items()},
    **{aten: partial(reduce, name) for aten, name in _REDUCTIONS.items()},
    "clamp": clamp,
    "hardtanh": lambda emit, x, low=-1, high=1: clamp(emit, x, low, high),
    "_softmax": softmax,
    "native_layer_norm": layer_norm,
    "_native_batch_norm_legit_no_training": batch_norm,
    "bmm": matmul,
    "mm": matmul,
    "gelu": gelu,
    "where.self": where,
    "cumsum": cumsum,
}
