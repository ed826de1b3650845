"""Converts and quantizes trained models, with a benchmark gate after every stage."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gatecast.api import run
    from gatecast.planning.load import load
    from gatecast.result import Result
    from gatecast_stages.errors import InputError

__all__ = ["InputError", "Result", "load", "run"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `gatecast --help` does not pay for it."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("gatecast.api"), name)
