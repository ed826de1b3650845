"""Finds the few items that spoil a set, by halving it."""

from collections.abc import Callable
from typing import TypeVar

Item = TypeVar("Item")


def sifted(items: list[Item], holds: Callable[[list[Item]], bool], checks: int) -> list[Item]:
    """The items, in order, that were seen to hold together within so many checks."""
    kept, parts = list[Item](), [items] if items else []
    while parts and checks:
        part, checks = parts.pop(), checks - 1
        if holds(kept + part):
            kept += part
        elif half := len(part) // 2:
            parts += [part[half:], part[:half]]
    return kept
