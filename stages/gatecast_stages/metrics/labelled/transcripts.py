"""Reads a recogniser's text, for the character and word error rates."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from gatecast_stages.errors import InputError
from gatecast_stages.metrics.labelled.reader import (
    DECODED,
    Case,
    Evidence,
    Outputs,
    Reader,
    UnscorableError,
    clearest,
)
from gatecast_stages.runner import Array

_SILENT = re.compile(r"<[^<>]+>|\[[^][]+\]")
"""Symbols such as `<pad>` and `[blank]`, which stand for no letter."""


class Letters(Reader):
    """Reads a model's own text, without case or punctuation, or else decodes CTC scores by their
    best path. The labels show where an unlisted blank is."""

    def __init__(self, evidence: Evidence) -> None:
        self.outputs, self._symbols, self._one_case = [DECODED], tuple[str, ...](), False
        self._written = False
        if evidence.verify.decode:
            return
        if texts := [n for n, a in evidence.first[0][0].items() if a.dtype.kind == "U"]:
            self.outputs, self._written, self._one_case = texts[:1], True, True
            return
        if not (evidence.truth and (listed := evidence.truth.alphabet)):
            raise UnscorableError(
                "the outputs are not text. Give a CTC model's symbols as `data.alphabet`, or "
                "else `verify.decode`, a function that returns the text"
            )
        marks = {"▁": " "} if " " in listed else {"▁": " ", "|": " "}
        own = tuple(
            "" if _SILENT.fullmatch(s) else s.translate(str.maketrans(marks)) for s in listed
        )
        letters = "".join(own)
        self._one_case = letters in (letters.lower(), letters.upper())
        # A blank comes first or last, and PaddleOCR also adds a space.
        layouts = {own, ("", *own), (*own, ""), ("", *own, " ")}
        if "" not in own:
            layouts = (layouts - {own}) | {("", *own[1:]), (*own[:-1], "")}
        counts = {len(layout) for layout in layouts}
        what = f"scores for {len(own)} symbols and a blank"
        name = evidence.only_output(what, lambda a: a.ndim > 1 and not counts.isdisjoint(a.shape))
        self.outputs, fits = [name], {}
        for self._symbols in (s for s in layouts if len(s) in evidence.first[0][0][name].shape):
            pairs = (self._texts(*sample) for sample in evidence.first)
            fits[self._symbols] = [SequenceMatcher(None, *pair).ratio() for pair in pairs]
        if not (chosen := clearest(fits)):
            raise UnscorableError(
                "the first samples do not show which score is the blank. "
                "List it in `data.alphabet` as <blank>"
            )
        self._symbols = chosen

    def row(self, outputs: Outputs, case: Case) -> Any:
        return self._texts(outputs, case)

    def bar(self, rows: Sequence[Any]) -> float:
        return 0.6

    def _texts(self, outputs: Outputs, case: Case) -> tuple[str, str]:
        output = outputs[self.outputs[0]]
        if not self._symbols and (output.dtype.kind != "U" or output.size != 1):
            raise InputError(f"verify.decode returned {output!s:.60}. Return one text")
        texts = (case.label, self._best_path(output) if self._symbols else output.item())
        plain = map(_without_punctuation if self._written else str, texts)
        wanted, found = (" ".join(unicodedata.normalize("NFC", text).split()) for text in plain)
        return (wanted.lower(), found.lower()) if self._one_case else (wanted, found)

    def _best_path(self, scores: Array) -> str:
        axis = max(a for a, size in enumerate(scores.shape) if size == len(self._symbols))
        best = scores.argmax(axis=axis).squeeze()
        best = np.atleast_1d(best[0] if best.ndim > 1 else best).ravel()  # A batch holds copies.
        return "".join(self._symbols[index] for index in best[np.diff(best, prepend=-1) != 0])


class Words(Letters):
    def row(self, outputs: Outputs, case: Case) -> Any:
        return [text.split() for text in self._texts(outputs, case)]

    def bar(self, rows: Sequence[Any]) -> float:
        return 0.8


def _without_punctuation(text: str) -> str:
    """Drops apostrophes, and puts a space in place of any other mark."""
    joined = re.sub("['\u2019]", "", text)
    return "".join(" " if unicodedata.category(c).startswith("P") else c for c in joined)
