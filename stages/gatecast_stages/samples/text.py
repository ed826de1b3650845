"""Reads a text file of the user's."""

import io
import json
from collections.abc import Iterator
from pathlib import Path

from gatecast_stages.errors import InputError, reading


def read_text(path: Path, remedy: str = "Save it as UTF-8") -> str:
    with reading(path):
        if not path.is_file():
            raise InputError(f"{path} is not a file. Paths are relative to the config file")
        data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. {remedy}") from None


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Gives the lines that are not blank, with their numbers from 1."""
    stripped = (line.strip() for line in io.StringIO(text, newline=None))
    return ((number, line) for number, line in enumerate(stripped, 1) if line)
