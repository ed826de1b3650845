"""Lets litert-torch convert a graph with free dimensions.

Version 0.10 lowers most ops through JAX, which needs every size. LiteRT's own ops do not. So where
an op touches a free dimension, it is lowered straight to them. All other ops keep their lowering.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from litert_torch.backend import export
from litert_torch.backend.lowerings import registry

from gatecast_stages.pytorch.free_dims import arithmetic, shaping, windows
from gatecast_stages.pytorch.free_dims.emitting import Emitter


@contextmanager
def lowering_free_dims() -> Iterator[None]:
    ours = {
        overload: partial(_lower, lowering, registry.lookup(overload))
        for name, lowering in (arithmetic.LOWERINGS | shaping.LOWERINGS | windows.LOWERINGS).items()
        for overload in _overloads(name)
    }
    with (
        mock.patch.dict(registry.global_registry.registered_ops, ours),
        # It narrows `arange` to 32 bits, and raises an error where the length is free.
        mock.patch.object(export, "_convert_i64_to_i32"),
    ):
        yield


def _overloads(name: str) -> list[Any]:
    name, _, overload = name.partition(".")
    packet = getattr(torch.ops.aten, name)
    return [getattr(packet, each) for each in ([overload] if overload else packet.overloads())]


def _lower(ours: Callable[..., Any], stock: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
    node = context.node
    if stock and not any(_is_free(n.meta.get("val")) for n in (node, *node.all_input_nodes)):
        return stock(context, *args, **kwargs)
    return ours(Emitter(node), *args, **kwargs)


def _is_free(value: Any) -> bool:
    sizes = value.shape if isinstance(value, torch.Tensor) else [value]
    return any(isinstance(size, torch.SymInt) for size in sizes)
