"""Gives any module one calling convention, which every exporter can handle."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import torch

from gatecast_stages.artifact import TensorSpec

Passing = Literal["position", "keyword", "dict"]
Keys = tuple[str | int, ...]
Keep = tuple[int, ...]


class Flat(torch.nn.Module):
    """Takes tensors by position and gives a flat tuple."""

    def __init__(
        self, model: torch.nn.Module, specs: Sequence[TensorSpec], passing: Passing, keep: Keep = ()
    ) -> None:
        """`keep` picks outputs by position. Where it is empty, all are kept."""
        super().__init__()
        self.model = model
        self._names, self._passing, self._keep = [spec.name for spec in specs], passing, keep
        self.eval()
        for parameter in self.parameters():
            parameter.requires_grad_(False)

    def nested(self, *inputs: torch.Tensor) -> Any:
        if self._passing == "position":
            return self.model(*inputs)
        named = dict(zip(self._names, inputs, strict=True))
        return self.model(**named) if self._passing == "keyword" else self.model(named)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = tuple(tensor for _, tensor in tensors_in(self.nested(*inputs)))
        return tuple(outputs[index] for index in self._keep) if self._keep else outputs


def as_graph(flat: Flat, examples: tuple[torch.Tensor, ...]) -> Flat:
    """Records the ops that a module runs, since `torch.export` cannot enter TorchScript."""
    from torch.fx.experimental.proxy_tensor import make_fx

    # Traces call an internal form of convolution, whose last arguments are only hints for cuDNN.
    aten = torch.ops.aten
    public = {aten._convolution.default: lambda *arguments: aten.convolution(*arguments[:9])}
    with torch.no_grad(), torch.jit.optimized_execution(False):
        return Flat(make_fx(flat, public)(*examples), (), "position")


def tensors_in(value: Any, keys: Keys = ()) -> Iterator[tuple[Keys, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield keys, value
        return
    items: Any = ()
    if isinstance(value, Mapping):
        items = ((str(key), item) for key, item in value.items())
    elif isinstance(value, tuple | list):
        items = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif dataclasses.is_dataclass(value):
        items = vars(value).items()
    for key, item in items:
        yield from tensors_in(item, (*keys, key))


def names_of(value: Any) -> list[str]:
    """Names tensors by dict keys and fields, or as `output_0` and so on in a plain tuple."""
    paths = [keys for keys, _ in tensors_in(value)]
    named = [keys if keys and isinstance(keys[0], str) else ("output", *keys) for keys in paths]
    if len(paths) == 1 and named != paths:
        return ["output"]
    return ["_".join(map(str, keys)) for keys in named]
