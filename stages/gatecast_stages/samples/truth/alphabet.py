"""Reads the symbols that a recogniser of text or speech scores."""

import json
import re
from pathlib import Path

from gatecast_stages.errors import InputError
from gatecast_stages.samples.text import read_text

_NUMBERED = re.compile(r"(?P<symbol>.*\s)(?P<number>\d{1,9})\s*")


def read_alphabet(path: Path) -> tuple[str, ...]:
    """Gives them by index. A space, a quote or `#` may be one, and each may have its number."""
    text = read_text(path)
    if path.suffix.lower() != ".json":
        lines = re.split(r"\r\n|\r|\n", text.rstrip("\r\n"))
        if not text.strip():
            raise InputError(f"{path} is empty. Put one symbol on each line")
        lines = _by_number(path, lines) or lines
        return tuple([line.strip(" \t") or line[:1] for line in lines] if lines[1:] else lines[0])
    try:
        value = json.loads(text)
        if isinstance(value, dict) and sorted(value.values()) == list(range(len(value))):
            value = sorted(value, key=value.__getitem__)
    except (ValueError, TypeError, RecursionError):
        value = None
    if not isinstance(value, list) or not all(isinstance(symbol, str) for symbol in value):
        raise InputError(f'{path} must hold symbols, as ["a", "b"] or {{"a": 0, "b": 1}}')
    return tuple(value)


def _by_number(path: Path, lines: list[str]) -> list[str]:
    """Puts numbered symbols in order. They may start at 1, after a blank that is not listed."""
    found = [_NUMBERED.fullmatch(line) for line in lines if line.strip()]
    pairs = sorted((int(match["number"]), match["symbol"]) for match in found if match)
    if len(pairs) < max(2, len(found)):
        return []
    for due, (number, symbol) in enumerate(pairs, min(pairs[0][0], 1)):
        if number != due:
            raise InputError(
                f'{path} gives "{symbol.strip()}" the number {number}, where {due} is due. '
                "Number every symbol once"
            )
    return [symbol for _, symbol in pairs]
