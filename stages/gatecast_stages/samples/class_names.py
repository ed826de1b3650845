"""Reads a file that names a model's classes. A line too many would shift every later class."""

import json
import re
from pathlib import Path

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.errors import InputError, check_utf8
from gatecast_stages.samples.tables import DELIMITERS, cell_at, column, delimited
from gatecast_stages.samples.text import numbered_lines, read_text

Pairs = list[tuple[int, str]]
"""Texts with their numbers: those of lines, or of classes."""

_NAME_COLUMNS = (
    "display_name", "class_name", "label_name", "category_name", "name", "names", "class_names",
    "label", "labels", "class", "classes", "category", "categories",
)  # fmt: skip
_INDEX_COLUMNS = ("index", "class_index", "class_id", "label_id", "idx", "id", "number")
_SEPARATOR = r"\s*[,;:|\t]\s*"
_QUOTED = re.compile(r"""(["'])(.*)\1""")
_NUMBER = r"""["']?(?P<index>\d{1,9})(\.0)?["']?"""
_INDEX_FIRST = re.compile(rf"{_NUMBER}{_SEPARATOR}(?P<name>.+)")
_INDEX_LAST = re.compile(rf"(?P<name>.+?){_SEPARATOR}{_NUMBER}")
_INDEX_AND_SPACE = re.compile(rf"{_NUMBER}\s+(?P<name>.+)")


def class_count(scores: TensorSpec) -> int | None:
    """How many classes an output scores, if it does and its shape says."""
    return last if isinstance(last := next(reversed(scores.shape), None), int) else None


def read_class_names(path: Path, count: int | None) -> list[str]:
    """Reads the names by index. `count`, of the model's scores, tells a comment from a class."""
    text = read_text(path)
    if path.suffix.lower() == ".json":
        return _from_json(path, text)
    if path.suffix.lower() in (".csv", ".tsv") and (names := _from_table(path, text)):
        return names
    whole = list(numbered_lines(text))
    written = [(number, line) for number, line in whole if line.strip(",;\t ")]
    uncommented = [(number, line) for number, line in written if not re.match(r"#\s*\S", line)]
    # Names may hold numbers of their own, as "16:9" does.
    if (pairs := _numbered(uncommented)) and not (len(whole) == count and _misnumbered(pairs)):
        return _in_order(path, pairs)
    top = uncommented[: 3 if count else 1]
    headers = (n for n, (_, line) in enumerate(top, 1) if column([_name(line)], _NAME_COLUMNS) == 0)
    start = next(headers, 0)
    lines = uncommented[start:]
    readings = [whole, written, uncommented, lines]
    if len(lines) == 1:
        readings.append([(0, cell) for cell in re.split(r"[,;\t]", lines[0][1]) if cell.strip()])
    if fitting := next((reading for reading in readings if len(reading) == count), None):
        return [_name(line) for _, line in fitting]
    if not lines:
        raise InputError(f"{path} names no classes. Put one name on each line")
    filled = {number for number, _ in written}
    if gap := next((n for n in range(lines[0][0], lines[-1][0]) if n not in filled), None):
        raise InputError(f"{path}:{gap}: the line is empty. Name every class, or remove the line")
    return [_name(line) for _, line in lines]


def _name(cell: str) -> str:
    """Strips the quotes and the empty cells that a spreadsheet adds to a name."""
    cell = cell.strip().rstrip(",;\t ") or cell
    quoted = _QUOTED.fullmatch(cell)
    return " ".join((quoted[2].replace('""', '"') if quoted else cell).split())


def _numbered(lines: Pairs) -> Pairs:
    """Reads classes that have their numbers beside them, after any title or header."""
    for pattern in (_INDEX_FIRST, _INDEX_LAST, _INDEX_AND_SPACE):
        found = [pattern.fullmatch(line.rstrip(",;\t ")) for _, line in lines]
        start = next((index for index, match in enumerate(found[:4]) if match), len(found))
        pairs = [(int(match["index"]), _name(match["name"])) for match in found[start:] if match]
        if len(pairs) < max(2, len(found) - start):
            continue
        if pattern is _INDEX_AND_SPACE:
            # In "1 star, 2 stars" and "10 euros, 20 euros", the number is part of the name.
            counts = sorted(index for index, _ in pairs) == list(range(len(pairs)))
            if not counts or len({name for _, name in pairs}) <= 0.9 * len(pairs):
                continue
        return pairs
    return []


def _misnumbered(pairs: Pairs) -> str | None:
    """The lowest number, 0 or 1, is the model's first score."""
    for due, (index, name) in enumerate(sorted(pairs), min(min(pairs)[0], 1)):
        if index != due:
            return f'gives "{name}" the number {index}, where {due} is due'
    return None


def _in_order(path: Path, pairs: Pairs) -> list[str]:
    if problem := _misnumbered(pairs):
        raise InputError(f"{path} {problem}. Number every class once")
    return [name for _, name in sorted(pairs)]


def _from_table(path: Path, text: str) -> list[str] | None:
    """Reads the names from the column that a header names."""
    for rows in (delimited(path, text, delimiter) for delimiter in DELIMITERS):
        for start, (_, header) in enumerate(rows[:3], 1):
            if sum(map(bool, header)) < 2 or (named := column(header, _NAME_COLUMNS)) is None:
                continue
            numbered = column(header, _INDEX_COLUMNS)
            body = [row for row in rows[start:] if row[1] != header and row[1][0][:1] != "#"]
            pairs = []
            for place, (line, cells) in enumerate(body):
                index = str(place) if numbered is None else cell_at(cells, numbered)
                if not (found := re.fullmatch(_NUMBER, index)) or not cell_at(cells, named):
                    raise InputError(f"{path}:{line}: a class's name or number is missing")
                pairs.append((int(found["index"]), " ".join(cells[named].split())))
            if not pairs:
                raise InputError(f"{path} names no classes. Put them under its header")
            if not all(name.isdecimal() for _, name in pairs):  # A "label" may be the number.
                return _in_order(path, pairs)
    return None


def _from_json(path: Path, text: str) -> list[str]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    value = value.get("id2label", value) if isinstance(value, dict) else value
    value = dict(enumerate(value)) if isinstance(value, list) else value
    pairs = []
    for key, item in value.items() if isinstance(value, dict) else ():
        index, name = (item, key) if isinstance(item, int) else (key, item)
        synonyms = name if isinstance(name, list) else [name]
        if re.fullmatch(r"\d{1,9}", str(index)) and all(isinstance(s, str) for s in synonyms):
            pairs.append((int(index), " ".join(", ".join(synonyms).split())))
            check_utf8(f"{path}: the class", pairs[-1][1])
    if not pairs or len(pairs) < len(value):
        raise InputError(f'{path} must hold names, as ["cat", "dog"] or {{"0": "cat", "1": "dog"}}')
    return _in_order(path, pairs)
