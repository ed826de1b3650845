"""Turns a token model into a sentence embedder, as sentence-transformers does."""

from typing import Any

import torch

from gatecast_stages.errors import InputError
from gatecast_stages.pytorch.transformer.repo import Repo

_MODES = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max", "lasttoken": "last"}
_KNOWN_MODULES = ("Transformer", "Pooling", "Normalize")


def pooling_of(repo: Repo, asked: str | None) -> tuple[str | None, bool]:
    """How to pool, and whether to scale the result to unit length."""
    if asked == "none":
        return None, False
    listed = repo.json("modules.json") or ()
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in listed}
    if asked or "Pooling" not in modules:
        return asked, "Normalize" in modules
    config = repo.json(f"{modules['Pooling']}/config.json") or {}
    chosen = [
        k.removeprefix("pooling_mode_") for k, v in config.items() if v is True and "_mode_" in k
    ]
    mode = config.get("pooling_mode") or "+".join(chosen)
    mode = _MODES.get(str(mode), mode)
    others = [name for name in modules if name not in _KNOWN_MODULES]
    if others or mode not in _MODES.values():
        raise InputError(
            f"{repo.name} embeds with {', '.join(others) or mode}, which `hf:` cannot rebuild. "
            "Load it in a `python:` source, or set `pooling` to do without"
        )
    return mode, "Normalize" in modules


def pool(tokens: Any, mask: Any, mode: str, normalise: bool) -> Any:
    real = torch.ones_like(tokens[..., 0]) if mask is None else mask.to(tokens.dtype)
    weights = real[..., None]
    if mode == "cls":
        pooled = tokens[:, 0]
    elif mode == "max":
        pooled = (tokens + (weights - 1) * 1e9).amax(1)
    else:
        if mode == "last":
            weights = weights * (weights.cumsum(1) == weights.sum(1, keepdim=True))
        pooled = (tokens * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
    if not normalise:
        return pooled
    return pooled * (pooled * pooled).sum(-1, keepdim=True).clamp(min=1e-24).rsqrt()
