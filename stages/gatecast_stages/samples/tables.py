"""Splits delimited text into cells, and finds a column by its header."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from gatecast_stages.errors import InputError

Line = tuple[int, list[str]]
"""A line's number, and its cells."""

DELIMITERS = ",;\t|"


def delimited(path: Path, text: str, delimiter: str) -> list[Line]:
    # Quotes in tab-separated text are nearly always part of the text, and need not pair up.
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        file = io.StringIO(text, newline=None)
        strict = delimiter == "\t"
        reader = csv.reader(
            file, delimiter=delimiter, skipinitialspace=True, quoting=quoting, strict=strict
        )
        try:
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error:
            continue
        return [(number, cells) for number, cells in rows if any(cells)]
    raise InputError(f"{path}:{reader.line_num}: this line is too long to be a sample")


def column(header: Sequence[str], names: Sequence[str]) -> int | None:
    known = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in header]
    return next((known.index(name) for name in names if name in known), None)


def cell_at(cells: Sequence[str], index: int | None) -> str:
    return cells[index] if index is not None and index < len(cells) else ""
