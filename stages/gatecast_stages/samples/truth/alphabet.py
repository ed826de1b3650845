"""Reads the symbols that a recogniser of text or speech scores."""

import json
from pathlib import Path

from gatecast_stages.errors import InputError
from gatecast_stages.samples.text import read_text


def read_alphabet(path: Path) -> tuple[str, ...]:
    """Gives them by index. Nothing is stripped, since a space, a quote or `#` may be one."""
    text = read_text(path)
    if path.suffix.lower() != ".json":
        lines = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n").split("\n")
        return tuple(lines if lines[1:] else lines[0])
    try:
        value = json.loads(text)
        if isinstance(value, dict) and sorted(value.values()) == list(range(len(value))):
            value = sorted(value, key=value.__getitem__)
    except (ValueError, TypeError, RecursionError):
        value = None
    if not isinstance(value, list) or not all(isinstance(symbol, str) for symbol in value):
        raise InputError(f'{path} must hold symbols, as ["a", "b"] or {{"a": 0, "b": 1}}')
    return tuple(value)
