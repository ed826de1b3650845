"""The ops that move data. Each function takes an emitter, and then the ATen op's own arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from gatecast_stages.pytorch.free_dims.emitting import FREE, Emitter, Shape

_TO_THE_END = 2**31 - 1


def unsqueeze(emit: Emitter, x: Any, dim: int) -> Any:
    return emit.op("expand_dims", x, emit.cast(dim % len(emit.shape), torch.int32))


def squeeze(emit: Emitter, x: Any, dims: int | Sequence[int]) -> Any:
    axes = [axis % x.type.rank for axis in ([dims] if isinstance(dims, int) else dims)]
    sizes = enumerate(emit.sizes(x))
    return emit.reshape(x, [n for a, n in sizes if a not in axes or x.type.shape[a] != 1])


def expand(emit: Emitter, x: Any, sizes: Sequence[Any], **_: Any) -> Any:
    if list(x.type.shape) == emit.shape:
        return x
    own = [*[1] * (len(sizes) - x.type.rank), *emit.sizes(x)]
    wanted = [o if isinstance(n, int) and n < 0 else n for o, n in zip(own, sizes, strict=True)]
    return emit.op("broadcast_to", x, emit.ints(wanted))


def sliced(
    emit: Emitter,
    x: Any,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
    shape: Shape | None = None,
) -> Any:
    rank = x.type.rank
    axis, whole = dim % rank, 2**rank - 1
    open_ended = end is None or (isinstance(end, int) and end >= _TO_THE_END)

    def along(value: Any, others: int) -> Any:
        return emit.ints([value if index == axis else others for index in range(rank)])

    return emit.op(
        "strided_slice",
        x,
        along(0 if start is None else start, 0),
        along(0 if open_ended else end, 0),
        along(step, 1),
        shape=shape,
        begin_mask=0,
        end_mask=whole if open_ended else whole - 2**axis,
        ellipsis_mask=0,
        new_axis_mask=0,
        shrink_axis_mask=0,
        offset=False,
    )


def select(emit: Emitter, x: Any, dim: int, index: Any) -> Any:
    axis = dim % x.type.rank
    if not isinstance(index, int):
        return emit.op("gather", x, index, axis=axis, batch_dims=0)
    shape = [*emit.shape[:axis], 1, *emit.shape[axis:]]
    return squeeze(emit, sliced(emit, x, axis, index, index + 1 or None, shape=shape), axis)


def split(emit: Emitter, x: Any, sizes: Sequence[int], dim: int = 0) -> Any:
    axis = dim % x.type.rank
    starts = (sum(sizes[:number]) for number in range(len(sizes)))
    return tuple(
        sliced(
            emit, x, axis, start, start + n, shape=[*emit.shape[:axis], n, *emit.shape[axis + 1 :]]
        )
        for start, n in zip(starts, sizes, strict=True)
    )


def concatenate(emit: Emitter, tensors: Sequence[Any], dim: int = 0) -> Any:
    parts = [emit.cast(x) for x in tensors if 0 not in x.type.shape]
    axis = dim % len(emit.shape)
    return emit.op("concatenation", *parts, axis=axis, fused_activation_function="NONE")


def arange(emit: Emitter, start: Any, end: Any, step: Any = 1, **_: Any) -> Any:
    dtype = emit.dtype if emit.dtype.is_floating_point else torch.int32
    return emit.cast(
        emit.op("range", *(emit.cast(v, dtype) for v in (start, end, step)), dtype=dtype)
    )


def full(emit: Emitter, sizes: Sequence[Any], value: Any, **_: Any) -> Any:
    return emit.op("fill", emit.ints(sizes), emit.cast(value))


def take(emit: Emitter, x: Any, dim: int, indices: Any, batch_dims: int = 0) -> Any:
    indices = emit.cast(indices, torch.int32)
    return emit.op("gather", x, indices, axis=dim % x.type.rank, batch_dims=batch_dims)


def gather(emit: Emitter, x: Any, dim: int, indices: Any, **_: Any) -> Any:
    if dim % x.type.rank != x.type.rank - 1:
        raise NotImplementedError("gather along an inner axis, with a free dimension")
    return take(emit, x, dim, indices, batch_dims=x.type.rank - 1)


def index(emit: Emitter, x: Any, indices: Sequence[Any]) -> Any:
    """Indexes a tensor. The axes are joined into one, so that indices broadcast by arithmetic."""
    axes = [axis for axis, given in enumerate(indices) if given is not None]
    if axes != list(range(axes[0], axes[-1] + 1)):
        raise NotImplementedError("indexing of axes that lie apart, with a free dimension")
    first, after, sizes, own = axes[0], axes[-1] + 1, emit.sizes(x), list(x.type.shape)

    def arithmetic(name: str, a: Any, b: Any) -> Any:
        out = _broadcast(*(getattr(getattr(v, "type", None), "shape", []) for v in (a, b)))
        return emit.binary(name, a, b, out, torch.int32)

    joined = None
    for axis in axes:
        position = arithmetic("floor_mod", indices[axis], sizes[axis])
        if joined is not None:
            position = arithmetic("add", arithmetic("mul", joined, sizes[axis]), position)
        joined = position
    if axes[1:]:
        flat = [*own[:first], FREE, *own[after:]]
        x = emit.reshape(x, [*sizes[:first], -1, *sizes[after:]], flat)
    return take(emit, x, first, joined)


def _broadcast(one: Shape, other: Shape) -> list[int]:
    rank = max(len(one), len(other))
    padded = ([*[1] * (rank - len(shape)), *shape] for shape in (one, other))
    return [b if a == 1 else a for a, b in zip(*padded, strict=True)]


LOWERINGS: dict[str, Callable[..., Any]] = {
    "view.default": Emitter.reshape,
    "_unsafe_view": Emitter.reshape,
    "reshape": Emitter.reshape,
    "permute": lambda emit, x, order: emit.op(
        "transpose", x, emit.ints([axis % x.type.rank for axis in order])
    ),
    "unsqueeze": unsqueeze,
    "squeeze.dim": squeeze,
    "squeeze.dims": squeeze,
    "expand": expand,
    "slice.Tensor": sliced,
    "select.int": select,
    "split_with_sizes": split,
    "cat": concatenate,
    "arange.start_step": arange,
    "full": full,
    "full_like": lambda emit, x, value, **_: full(emit, emit.sizes(x), value),
    "embedding": lambda emit, table, indices, *_, **__: take(emit, table, 0, indices),
    "index_select": take,
    "gather": gather,
    "index.Tensor": index,
    "_to_copy": lambda emit, x, **_: emit.cast(x),
}
