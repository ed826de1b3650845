"""Reads protocol buffers by field number, in a process that cannot import their classes."""

from collections import defaultdict
from typing import Any

_FIXED_WIDTHS = {1: 8, 5: 4}


def fields(message: bytes) -> defaultdict[int, list[Any]]:
    """Each field's values: an integer for a varint, and otherwise bytes."""
    found, at = defaultdict[int, list[Any]](list), 0
    while at < len(message):
        key, at = _varint(message, at)
        number, kind = divmod(key, 8)
        value, at = (_FIXED_WIDTHS[kind], at) if kind in _FIXED_WIDTHS else _varint(message, at)
        found[number].append(message[at : at + value] if kind else value)
        at += value if kind else 0
    return found


def mapping(entries: list[bytes]) -> dict[str, bytes]:
    """A `map<string, Message>` field."""
    return {b"".join(entry[1]).decode(): b"".join(entry[2]) for entry in map(fields, entries)}


def integers(values: dict[int, int]) -> bytes:
    """A message whose fields are all varints."""
    message = bytearray()
    for value in (part for number, one in values.items() for part in (8 * number, one)):
        while value > 0x7F:
            message.append(value & 0x7F | 0x80)
            value >>= 7
        message.append(value)
    return bytes(message)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        if data[at] < 0x80:
            return value, at + 1
        at, shift = at + 1, shift + 7
