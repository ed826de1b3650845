"""Weights that a checkpoint lacks. They matter only if inference reads them.

Many checkpoints leave out what only training uses, such as the vector that stands for a masked
frame of speech.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gatecast_stages.errors import InputError


class _Reads(TorchDispatchMode):
    """Notes which of some tensors an op is given."""

    def __init__(self, tensors: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self._names = {id(tensor): name for name, tensor in tensors.items()}
        self.read: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = map(id, tree_leaves((args, kwargs)))
        self.read.update(self._names[one] for one in given if one in self._names)
        return func(*args, **(kwargs or {}))


def refuse_missing(repo: str, whole: Any, missing: Sequence[str]) -> None:
    if missing:
        saved_as = ", ".join(whole.config.architectures or ["another model"])
        raise InputError(
            f"{repo} has no weights for {', '.join(missing[:2])}, which would be random. It was "
            f"saved as {saved_as}. Set `head` to a task that it was trained for, or to `none`"
        )


def zero_missing(whole: Any, missing: Sequence[str]) -> None:
    """Replaces their random values, so that the same repo always gives the same artifact."""
    weights = whole.state_dict()
    for name in missing:
        weights[name].zero_()


@contextmanager
def unread(repo: str, whole: Any, missing: Sequence[str]) -> Iterator[None]:
    """Refuses the model if it reads a missing weight when it is run in this block."""
    if not missing:
        yield
        return
    weights = whole.state_dict(keep_vars=True)
    with _Reads({name: weights[name] for name in missing}) as reads:
        yield
    refuse_missing(repo, whole, sorted(reads.read))
