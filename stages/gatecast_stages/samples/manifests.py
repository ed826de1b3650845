"""Reads list files, CSV and JSON Lines: the files that name samples, or hold text."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gatecast_stages.errors import InputError
from gatecast_stages.samples.label_columns import (
    FILE_COLUMN,
    LABEL_COLUMNS,
    PAIR_COLUMNS,
    TEXT_COLUMNS,
    label_column,
    sample_column,
)
from gatecast_stages.samples.rows import MEDIA_SUFFIXES, Row
from gatecast_stages.samples.tables import DELIMITERS, Line, cell_at, column, delimited
from gatecast_stages.samples.text import numbered_lines, read_text

_OTHER_DATA = "Save a list or a table as UTF-8, or name a folder, an .npy or an .npz file"
_SAMPLED_LINES = 50
_SUFFIX = f"(?:{'|'.join(map(re.escape, MEDIA_SUFFIXES))})"
_SPACED = re.compile(
    rf"""["']?(.*?{_SUFFIX})["']?(?:\s+(?:(\d+)\s.*|["']?(.*?)["']?))?""", re.IGNORECASE
)
_RULE = re.compile(r"[-=_:+| ]*[-=]{3}[-=_:+| ]*|(```+|~~~+)[A-Za-z]*")
"""A line that only frames a table, as a rule or a Markdown fence does."""
_TEXT_WITH_LABEL = re.compile(r"\t|^\d+[,;|]|[,;|] ?\d+$|^__label__")
_DECIMAL = re.compile(r"\d+([.,]\d+(e[+-]\d+)?|e[+-]\d+)", re.IGNORECASE)


def read_lines(path: Path) -> list[Line]:
    """Splits a manifest into cells, by whichever delimiter it has."""
    text = read_text(path, _OTHER_DATA)
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return _json_lines(path, text)
    tables = [*(delimited(path, text, d) for d in DELIMITERS if d in text), _spaced(text)]
    lines = max(tables, key=lambda table: _plausibility(path, table))
    return [(n, cells) for n, cells in lines if not _RULE.fullmatch("".join(cells))]


def read_manifest(path: Path, labels: bool) -> list[Row]:
    lines, suffix = read_lines(path), path.suffix.lower()
    if not lines or (not lines[1:] and column(lines[0][1][1:], LABEL_COLUMNS) is not None):
        return []  # Nothing, or only a header.
    if _names_files(path, lines):
        numbered = list(_files(path, lines, labels))
    elif suffix in (".txt", ".text", "") and not _heads_labelled_text(lines):
        numbered = _plain_texts(path, read_text(path), labels)
    else:
        numbered = list(_texts(path, lines, labels))
    for number, row in numbered:
        if (row.label is None) != (numbered[0][1].label is None):
            found = "no label" if row.label is None else "a label"
            raise InputError(
                f"{path}:{number}: give every sample a label, or none. "
                f"This line has {found}, unlike line {numbered[0][0]}"
            )
    return [row for _, row in numbered]


def _spaced(text: str) -> list[Line]:
    """A path, which may hold spaces, and then a class's index or name, unless a header differs."""
    words = [(number, line.removeprefix("#").split()) for number, line in numbered_lines(text)]
    for place, (_, header) in enumerate(words[:_SAMPLED_LINES]):
        headed = (column(header, LABEL_COLUMNS) or 0) > 1 and FILE_COLUMN.search(" ".join(header))
        if headed and all(len(cells) == len(header) for _, cells in words[place:]):
            return words[place:]
    matches = ((number, line, _SPACED.fullmatch(line)) for number, line in numbered_lines(text))
    return [(n, [cell for cell in m.groups() if cell] if m else [line]) for n, line, m in matches]


def _json_lines(path: Path, text: str) -> list[Line]:
    """Reads JSON Lines, or one array of objects, as a table whose header is every key."""
    # A line of JSON cannot start as a comment does, so none is lost.
    text = re.sub(r"(?m)^[ \t]*(#|//).*", "", text)
    if text.lstrip().startswith("["):
        records = list(enumerate(_json(path, 1, text), 1))
    else:
        records = [(n, _json(path, n, line.rstrip(","))) for n, line in numbered_lines(text)]
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{path}:{number}: each line must be one JSON object")
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    cells = [(n, ["" if r.get(k) is None else str(r[k]).strip() for k in keys]) for n, r in records]
    if not any(_is_media(cell) for _, row in cells[:1] for cell in row):
        _check_texts(path, keys, records)
    return [(0, keys), *cells] if records else []


def _check_texts(path: Path, keys: Sequence[str], records: Sequence[tuple[int, Any]]) -> None:
    """A list or an object would reach the tokenizer with its brackets and quotes."""
    found = (column(keys, names) for names in (TEXT_COLUMNS, PAIR_COLUMNS))
    for key in (keys[index] for index in found if index is not None):
        for number, record in records:
            if isinstance(record.get(key), list | dict):
                raise InputError(f'{path}:{number}: "{key}" holds more than a text. Make it one')


def _json(path: Path, line: int, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        raise InputError(
            f"{path}:{line}: this is not JSON ({getattr(error, 'msg', 'it is too large')}). "
            "Write one object on each line, or one array of objects"
        ) from None


def _plausibility(path: Path, table: list[Line]) -> tuple[int, ...]:
    """Scores a delimiter: the right one gives files that exist, or a header that we know."""
    rows = [cells for _, cells in table[:_SAMPLED_LINES]]
    named = [cell for cells in rows for cell in cells if _is_media(cell)]
    headers = [cells for cells in rows if column(cells, TEXT_COLUMNS) is not None]
    existing = sum(find_file(path, name) is not None for name in named)
    return existing, len(headers[0]) if headers else 0, len(named)


def _names_files(path: Path, lines: list[Line]) -> bool:
    """Whether the lines name files. A sentence can end in a file's name too, but most do not."""
    existing, _, named = _plausibility(path, lines)
    return existing > 0 or 2 * named >= len(lines[:_SAMPLED_LINES])


def _files(path: Path, lines: list[Line], labels: bool) -> Iterator[tuple[int, Row]]:
    comments = [(number, cells) for number, cells in lines if _is_comment(path, cells)]
    lines = [(number, cells) for number, cells in lines if not _is_comment(path, cells)]
    start = next((i for i, (_, cells) in enumerate(lines) if any(map(_is_media, cells))), 0)
    # Whatever comes before the first sample is a title or a header, unless it names a file.
    for number, cells in lines[:start]:
        if find_file(path, cells[0]) or find_file(path, cells[0].rpartition(" ")[0]):
            raise _not_media(path, number, cells[0])
    first_number, first = lines[start] if lines else (1, [])
    above = [cells for _, cells in lines[:start]]
    for number, (head, *rest) in comments:  # NumPy writes a header as a comment.
        if (
            number < first_number
            and len(rest) + 1 == len(first)
            and not any(map(_is_media, [head, *rest]))
        ):
            above.append([head.lstrip("# "), *rest])
    file_column = sample_column(above, [i for i, cell in enumerate(first) if _is_media(cell)])
    samples = [line for line in lines[start:] if line[1] not in above]  # Joined files repeat them.
    rows, where = [cells for _, cells in samples], f"{path}:{first_number}"
    labelled = label_column(where, above, rows, file_column, of_files=True) if labels else None
    for number, cells in samples:
        name = cell_at(cells, file_column)
        if not _is_media(name):
            raise _not_media(path, number, name)
        if not (file := find_file(path, name)):
            raise InputError(f"{path}:{number}: {path.parent / name} does not exist")
        yield number, Row(file, _label(cells, labelled), line=number)


def _not_media(path: Path, number: int, name: str) -> InputError:
    return InputError(f'{path}:{number}: "{name[:80]}" is not a picture or a WAV file')


def _heads_labelled_text(lines: list[Line]) -> bool:
    kinds = (TEXT_COLUMNS, LABEL_COLUMNS)
    starts = (cells for _, cells in lines[:_SAMPLED_LINES])
    return any(all(column(cells, names) is not None for names in kinds) for cells in starts)


def _plain_texts(path: Path, text: str, labels: bool) -> list[tuple[int, Row]]:
    lines = list(numbered_lines(text))
    marked = [number for number, line in lines if _TEXT_WITH_LABEL.search(line)]
    if labels and 2 * len(marked) > len(lines):
        raise InputError(
            f"{path}:{marked[0]}: most lines seem to hold a label beside the text. Add a header "
            "that names the columns `text` and `label`. If it is all text, use a CSV file"
        )
    return [(number, Row(str(path), text=(line,))) for number, line in lines]


def _texts(path: Path, lines: list[Line], labels: bool) -> Iterator[tuple[int, Row]]:
    headers = (i for i, (_, cells) in enumerate(lines) if column(cells, TEXT_COLUMNS) is not None)
    if (start := next(headers, None)) is None:
        raise InputError(
            f'{path} names no pictures or WAV files, and has no "text" column. '
            "Add a header that names the column, or put one text on each line of a .txt file"
        )
    header = lines[start][1]
    columns = [column(header, names) for names in (TEXT_COLUMNS, PAIR_COLUMNS)]
    samples = [line for line in lines[start + 1 :] if line[1] != header]
    rows, where = (
        [cells[: len(header)] for _, cells in samples],
        f"{path}:{max(1, lines[start][0])}",
    )
    wanted = labels and rows
    labelled = (
        label_column(where, [header], rows, columns[0] or 0, of_files=False) if wanted else None
    )
    for number, cells in samples:
        text = tuple(cell_at(cells, index) for index in columns if index is not None)
        if any(cells[len(header) :]):
            raise InputError(f"{path}:{number}: more cells than the header has. Quote the text")
        if not text[0]:
            raise InputError(f"{path}:{number}: the text is empty")
        yield number, Row(str(path), _label(cells, labelled), text, number)


def _label(cells: Sequence[str], index: int | None) -> str | None:
    label = cell_at(cells, index)
    if _DECIMAL.fullmatch(label) and (number := float(label.replace(",", "."))).is_integer():
        return str(int(number))  # Spreadsheets and NumPy write 3 as 3.0 or 3.0e+00.
    return label or None


def _is_media(cell: str) -> bool:
    return cell.lower().endswith(MEDIA_SUFFIXES)


def _is_comment(path: Path, cells: Sequence[str]) -> bool:
    return cells[0].startswith("#") and not find_file(path, cells[0])


def find_file(manifest: Path, name: str) -> str | None:
    """Finds a listed file. Windows writes backslashes, and macOS stores an accent apart."""
    name = name.replace("\\", "/")
    for spelling in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
        if os.path.isfile(file := os.path.join(manifest.parent, spelling)):
            return file
    return None
