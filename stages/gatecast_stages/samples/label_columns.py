"""Finds the column or the array that holds the labels, or says why that cannot be told."""

import re
from collections.abc import Sequence

from gatecast_stages.errors import InputError
from gatecast_stages.samples.tables import cell_at, column

TEXT_COLUMNS = ("text", "sentence", "sentence1", "question", "premise", "query")
PAIR_COLUMNS = ("text_pair", "sentence2", "context", "hypothesis", "passage", "document", "doc")
LABEL_COLUMNS = (
    "label", "labels", "label_id", "class_id", "class_index", "gt", "ground_truth", "truth",
    "true_label", "y_true", "class", "class_name", "target", "targets", "category_id", "category",
)  # fmt: skip
PICTURE_COLUMNS = ("mask", "masks", "mask_path", "mask_file", "target", "hr", "gt")
FILE_COLUMN = re.compile(r"file|path|image|img|photo|picture|audio|wav|clip", re.IGNORECASE)

_REMARKS = (
    *TEXT_COLUMNS, *PAIR_COLUMNS, "caption", "transcript", "note", "notes", "comment", "width",
    "height", "duration", "date", "split", "url", "license", "licence",
)  # fmt: skip
_ROW_NUMBERS = ("", "unnamed:_0", "idx", "id", "index")

Cells = Sequence[str]


def label_column(
    where: str, above: Sequence[Cells], rows: Sequence[Cells], sample: int, of_files: bool
) -> int | None:
    """Return the column of the labels, or None where no column could hold any.

    `above` are the lines before the first sample: titles, the header, units and rules, in any
    order. `sample` is the column of the file or the text.
    """
    above = [cells for cells in above if len(cells) > 1]
    others = [
        index
        for index in range(max(map(len, rows), default=0))
        if index != sample and any(cell_at(cells, index) for cells in rows)
    ]
    headers = [cells for cells in above if FILE_COLUMN.search(cell_at(cells, sample))]
    header = max(headers or above, key=lambda cells: len(set(cells) - {""}), default=())
    for lines in ([header] if headers else [], above):
        named = {column(cells, LABEL_COLUMNS) for cells in lines} - {None, sample}
        if len(named) == 1 and (found := named.pop()) is not None:
            if found not in others:
                raise InputError(
                    f"{where}: the labels' column, number {found + 1}, is empty on every line. "
                    "Fill it in, or remove it"
                )
            return found
    if not header and sample + 1 in others:
        return sample + 1
    if header and (len(others) > 1 or not of_files or not header[0]):
        others = [index for index in others if index > sample or not _counts(header, rows, index)]
    remarks = [i for i in others if column([cell_at(header, i)], _REMARKS) is not None]
    if not others or (others == remarks and (headers or not of_files)):
        return None
    if len(others) == 1 and of_files:
        return others[0]
    names = (f'"{cell_at(header, i)}"' if cell_at(header, i) else f"number {i + 1}" for i in others)
    raise InputError(
        f"{where}: no column is headed `label`, and the labels could be in {' or '.join(names)}. "
        "Head their column `label`. If there are none, remove these columns"
    )


def sample_column(above: Sequence[Cells], files: Sequence[int]) -> int:
    """Return the first of the columns of `files` that is not headed as masks or targets are."""
    names = (*PICTURE_COLUMNS, *LABEL_COLUMNS)
    headers = [cells for cells in above if all(cell_at(cells, i) for i in files)]
    own = (i for i in files if column([cell_at(cells, i) for cells in headers], names) is None)
    return next(own, files[0] if files else 0)


def label_key(where: str, spare: Sequence[str]) -> str | None:
    """Return the one that holds the labels, of the named arrays that no input takes."""
    if (index := column(spare, (*LABEL_COLUMNS, "y"))) is not None:
        return spare[index]
    # A tokenizer gives masks and ids that a model need not take.
    if unknown := [name for name in spare if not name.endswith(("_mask", "type_ids"))]:
        raise InputError(
            f"{where} has no `labels`, and they could be in {' or '.join(unknown)}. "
            "Call them `labels`. If there are none, leave out what the model does not take"
        )
    return None


def _counts(header: Cells, rows: Sequence[Cells], index: int) -> bool:
    """Whether the column only numbers the rows."""
    values = [cell_at(cells, index) for cells in rows]
    named = column([cell_at(header, index)], _ROW_NUMBERS) is not None
    return named and len(set(values)) == len(values)
