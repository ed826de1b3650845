"""Turns the names of classes into the indices that a model scores."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

from gatecast_stages.errors import InputError, check_utf8, suggest


def class_indices(
    labels: Collection[str], classes: Sequence[str], count: int | None, by_folder: bool
) -> dict[str, int]:
    """Gives each label's index, from the known `classes` and the model's `count` of scores."""
    for label in labels:
        check_utf8("the class", label)
    known = _index(classes)
    if all(_plain(label) in known for label in labels):
        check_count(classes, count)
        return {label: known[_plain(label)] for label in labels}
    if all(label.isdecimal() and len(label) < 10 for label in labels):
        if count and count > 1 and (largest := max(map(int, labels))) >= count:
            raise InputError(
                f"the label {largest} is too large: the model's {count} classes count from 0"
                + (". These seem to count from 1" if largest == count else "")
            )
        return {label: int(label) for label in labels}
    if by_folder and len(labels) == count and not any(_plain(label) in known for label in labels):
        return {label: index for index, label in enumerate(sorted(labels))}
    unknown = min((label.isdecimal(), label) for label in labels if _plain(label) not in known)[1]
    raise InputError(
        f'the label "{unknown}" is not a class index, or a class that the model names. '
        + (f"{suggest(unknown, classes)} " if classes else "")
        + "To name the classes, add `classes: FILE` under `data`, with one name on each line"
    )


def check_count(classes: Sequence[str], count: int | None) -> None:
    if count and count > 1 and len(classes) != count:
        raise InputError(
            f"{len(classes)} classes are named, but the model scores {count}. "
            "Name one for each score, a background class too, and remove any title"
        )


def _index(classes: Sequence[str]) -> dict[str, int]:
    """Indexes classes by their whole names, and by each synonym that no other class shares."""
    owners: dict[str, set[int]] = {}
    for index, name in enumerate(classes):
        for synonym in re.split(r",|(?<=^n\d{8})\s", name):
            owners.setdefault(_plain(synonym), set()).add(index)
    synonyms = {name: min(found) for name, found in owners.items() if len(found) == 1}
    whole = [_plain(name) for name in classes]
    counts = Counter(whole)
    return synonyms | {name: index for index, name in enumerate(whole) if counts[name] == 1}


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
