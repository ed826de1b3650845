"""Reads a manifest's column of transcripts, of numbers, or of masks or target pictures."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gatecast_stages.errors import InputError
from gatecast_stages.messages.metrics import Truth, TruthKind
from gatecast_stages.samples.label_columns import LABEL_COLUMNS, PICTURE_COLUMNS
from gatecast_stages.samples.manifests import find_file, read_lines, read_manifest
from gatecast_stages.samples.rows import IMAGE_SUFFIXES, MEDIA_SUFFIXES
from gatecast_stages.samples.tables import cell_at, column
from gatecast_stages.samples.text import numbered_lines, read_text

_GRADES = ("relevance", "similarity")
_COLUMNS: dict[TruthKind, tuple[str, ...]] = {
    "transcripts": ("transcript", "transcription", "text", "sentence"),
    "numbers": (*_GRADES, "score", "rating", "mos"),
    "pictures": PICTURE_COLUMNS,
}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_TOP = 50

Cells = Sequence[str]


def column_truth(path: Path, wanted: TruthKind | None) -> Truth | None:
    """Gives None where the labels are classes, or there are none. `wanted` is a metric's kind."""
    lines = read_lines(path)
    top = [cells for _, cells in lines[:_TOP]]
    of_files = any(_media(cells) for cells in top)
    headers = [cells for cells in top if not _media(cells) and len(set(cells) - {""}) > 1]
    if not (kind := wanted or _kind([cells for _, cells in lines], headers, of_files)):
        return None
    rows, cells_of = read_manifest(path, labels=False), dict(lines)
    if not rows or kind not in _COLUMNS or (kind != "numbers" and not of_files):
        return None
    above = [cells for n, cells in lines[:_TOP] if n < rows[0].line and cells in headers]
    first, names = cells_of.get(rows[0].line, []), (*_COLUMNS[kind], *LABEL_COLUMNS)
    header = next((cells for cells in above if column(cells, names) is not None), [])
    index, files = column(header, names), _media(first)
    if kind == "pictures" and files[1:]:
        others = [i for i in files if find_file(path, first[i]) != rows[0].path] or files[1:]
        if index in files and index not in others:
            raise InputError(f"{path}: no column is headed as the pictures. Head theirs `image`")
        index = index if index in others else others[0]
    elif index is None and files and len([cell for cell in first if cell]) > 1:
        if any(first[: files[0]]) or any(first[files[0] + 2 :]):
            raise InputError(f"{path} has several columns. Head that of the labels `{names[0]}`")
        index = files[0] + 1
    if index is None:
        return None
    written, values = dict(numbered_lines(read_text(path))), []
    for row in rows:
        where, cells = f"{path}:{row.line}", cells_of[row.line]
        if kind == "transcripts" and not header:
            # In a list with spaces, the text is all the rest of the line, even after a number.
            rest = written.get(row.line, "").partition(f"{cells[0]} ")[2].strip()
            cells = [cells[0], rest] if rest and rest[0] not in ",;|" else cells
        if kind != "pictures" and any(cells[len(header) or index + 1 :]):
            raise InputError(f"{where}: there are more cells than columns. Quote the label")
        if "" in row.text:  # Such as a spreadsheet's row of totals.
            raise InputError(f"{where}: the second text is empty. Fill it in, or remove the line")
        values.append(_value(kind, cell_at(cells, index), path, where))
    if kind == "numbers":
        _check_marks(path, {row.line: cell_at(cells_of[row.line], index) for row in rows})
    if set(values) == {""}:
        return None
    return Truth(kind=kind, samples=[row.path for row in rows], values=values)


def _kind(lines: Sequence[Cells], headers: Sequence[Cells], of_files: bool) -> TruthKind | None:
    """Tells what the labels are where they cannot be classes."""
    for names in (LABEL_COLUMNS, _COLUMNS["numbers"]):
        header = next((cells for cells in headers if column(cells, names) is not None), None)
        if header:
            cells = [cell_at(line, column(header, names)) for line in lines]
            numbers = [_number(cell) for cell in cells if _NUMBER.fullmatch(cell)]
            graded = names is not LABEL_COLUMNS and column(header, _GRADES) is not None
            if 2 * len(numbers) >= len(cells) and (graded or any(n % 1 for n in numbers)):
                return "numbers"
            if names is LABEL_COLUMNS and not any(map(_is_picture, cells[:_TOP])):
                return None
    if any(sum(map(_is_picture, cells)) > 1 for cells in lines[:_TOP]):
        return "pictures"
    spoken = (column(cells, _COLUMNS["transcripts"]) is not None for cells in headers)
    return "transcripts" if of_files and any(spoken) else None


def _value(kind: TruthKind, cell: str, path: Path, where: str) -> str | float:
    if kind == "transcripts":
        return cell  # Silence has an empty one.
    if kind == "numbers":
        if not _NUMBER.fullmatch(cell):
            raise InputError(f'{where}: "{cell[:80]}" is not a number. Give every sample one')
        return _number(cell)
    if not (_is_picture(cell) and (file := find_file(path, cell))):
        raise InputError(f'{where}: "{cell[:80]}" is no picture that exists. Give every sample one')
    return file


def _check_marks(path: Path, cells: Mapping[int, str]) -> None:
    """Refuses a mark that may group thousands, unless the rest of the column shows it does not."""
    plain = "".join(cell for cell in cells.values() if not _GROUPED.fullmatch(cell))
    decimal = {*plain} & {".", ","} or {"."}
    for line, cell in cells.items():
        if _GROUPED.fullmatch(cell) and cell[-4] not in decimal:
            raise InputError(
                f'{path}:{line}: "{cell}" may be a fraction or thousands. Write the numbers with a '
                "decimal point, and no other mark"
            )


def _number(cell: str) -> float:
    return float(cell.replace(",", "."))


def _is_picture(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _media(cells: Cells) -> list[int]:
    return [index for index, cell in enumerate(cells) if cell.lower().endswith(MEDIA_SUFFIXES)]
