"""The names that a client shows for a model's classes."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.samples.class_names import class_count, read_class_names

FILENAME = "labels.txt"
_WORDNET_ID = re.compile(r"^n\d{8},?\s+")


def labels_for(scores: TensorSpec, file: Path | None, known: Sequence[str]) -> list[str]:
    """Gives the labels in `file`, which must fit the output, or else the `known` if they do."""
    if not file:
        names = _tidied(_WORDNET_ID.sub("", name) for name in known)
        return names if len(names) in scores.shape[-1:] else []
    names = read_class_names(file, class_count(scores))
    if len(names) not in scores.shape[-1:]:
        raise InputError(
            f"{file} has {len(names)} labels, but the output is {scores}. "
            "Give one label on each line, for each score"
        )
    return names


def as_text(labels: Sequence[str]) -> str:
    return "".join(f"{label}\n" for label in labels)


def _tidied(names: Iterable[str]) -> list[str]:
    """Puts each name on one line, since a line break would shift every later label."""
    return "\n".join(" ".join(name.split()) for name in names).rstrip().splitlines()
