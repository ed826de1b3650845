"""The ways a run can fail, other than by a gate's verdict."""

import difflib
from collections.abc import Iterable


class GatecastError(Exception):
    """A failure whose message is written for the user."""


class InputError(GatecastError):
    """The config, a model file or the data is wrong, and the user can fix it."""


class MissingInputsError(InputError):
    """The model does not say what it takes. After its first line, the message is config to add."""

    @property
    def lines(self) -> str:
        return str(self).partition("\n")[2]


class StageError(GatecastError):
    """A converter, a runtime or a toolchain broke."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The remedy for an unknown word: the nearest choice, or else all of them."""
    known = sorted(set(choices))
    if near := difflib.get_close_matches(word, known, n=1):
        return f'Did you mean "{near[0]}"?'
    return f"Choose from: {', '.join(known[:30])}." if known else "There are none to choose from."
