"""The ways a run can fail, other than by a gate's verdict."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class GatecastError(Exception):
    """A failure whose message is written for the user."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(GatecastError):
    """The config, a model file or the data is wrong, and the user can fix it."""


class MissingInputsError(InputError):
    """The model does not say what it takes. After its first line, the message is config to add."""

    @property
    def lines(self) -> str:
        return str(self).partition("\n")[2]


class RefusedSizesError(InputError):
    """A model did not run on the example inputs."""


class UnrepeatableError(InputError):
    """The source's outputs vary between calls, so no model can be compared with it."""


class StageError(GatecastError):
    """A converter, a runtime or a toolchain broke."""


class CrashedError(StageError):
    """A candidate ended the process when its stage last ran."""


class RemoteError(GatecastError):
    """Another machine failed, or the connection to it. That says nothing about a model."""


def named(kind: str) -> type[GatecastError]:
    """Gives the error that another process has named."""
    found: type[GatecastError] = globals().get(kind, StageError)
    return found


@contextmanager
def reading(path: object) -> Iterator[None]:
    """A file of the user's that cannot be read is bad input, not a stage that broke."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"{error.filename or path} cannot be read: {reason}") from None


def printable(text: str) -> str:
    """Python holds a name's bytes that are not UTF-8 as surrogates, which JSON cannot."""
    return text.encode(errors="backslashreplace").decode()


def reason_of(error: object, limit: int = 400) -> str:
    """A library's error on one line. A long one loses its middle, since the cause may come last.

    It is cut between words, since half a secret could no longer be recognised and hidden.
    """
    text = " ".join(printable(str(error)).split())
    if len(text) > limit:
        start, end = text[: limit // 2].rpartition(" ")[0], text[-limit // 2 :].partition(" ")[2]
        text = f"{start} ... {end}".strip()
    return text or "no reason given"


def check_utf8(what: str, name: object) -> None:
    if printable(str(name)) != str(name):
        raise InputError(f'{what} "{name}" has a name that is not UTF-8. Rename it')


def untrusted(name: str, finding: str) -> InputError:
    return InputError(
        f"{name} {finding}, so loading it could run code. "
        "If you trust whoever made it, add `trust: true` to the config. That covers `model`: "
        "list any other source as the config writes it, as in `trust: [hf:REPO]`"
    )


def suggest(word: str, choices: Iterable[str]) -> str:
    """The remedy for an unknown word: the nearest choice, or else all of them."""
    known = sorted(set(choices))
    if near := difflib.get_close_matches(word, known, n=1):
        return f'Did you mean "{near[0]}"?'
    return f"Choose from: {', '.join(known[:30])}." if known else "There are none to choose from."
