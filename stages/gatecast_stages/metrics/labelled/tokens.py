"""Scores a language model by how well it foretells each next token of its input."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gatecast_stages.metrics.labelled.reader import Case, Evidence, Outputs, Reader, UnscorableError
from gatecast_stages.runner import Array


class NextTokens(Reader):
    def __init__(self, evidence: Evidence) -> None:
        specs = evidence.standard.feed.inputs
        self._names = [spec.name for spec in specs]
        self._ids = "input_ids" if specs[1:] else specs[0].name
        if not any(s.name == self._ids and "int" in s.dtype and len(s.shape) == 2 for s in specs):
            raise UnscorableError("the model takes no `input_ids`, so it has no next token")
        tokens = [self._inputs(case)[self._ids] for _, case in evidence.first]
        length, largest = len(tokens[0]), max(ids.max() for ids in tokens)

        def fits(scores: Array) -> bool:
            return scores.ndim == 3 and scores.shape[1] == length and scores.shape[2] > largest

        self.outputs = [evidence.only_output("a score for each next token", fits)]
        first = evidence.first[0][0][self.outputs[0]]
        self._vocabulary = first.shape[-1]
        self._probabilities = first.min() >= 0 and abs(first[0].sum(axis=-1).max() - 1) < 0.01

    def row(self, outputs: Outputs, case: Case) -> Any:
        """Gives the surprise at the real tokens in nats, and their number."""
        inputs = self._inputs(case)
        ids, surprise = inputs[self._ids], 0.0
        real = inputs["attention_mask"] == 1 if "attention_mask" in inputs else _unpadded(ids)
        places = np.flatnonzero(real[:-1] & real[1:])
        for place in places:
            scores = outputs[self.outputs[0]][0, place].astype(np.float64)
            logits = np.log(scores.clip(1e-30)) if self._probabilities else scores - scores.max()
            given = logits[ids[place + 1]] if ids[place + 1] < len(logits) else -np.inf
            surprise += min(np.log(np.exp(logits).sum()) - given, 100)
        return surprise, len(places)

    def bar(self, rows: Sequence[Any]) -> float:
        """Guessing gives the size of the vocabulary."""
        return float(self._vocabulary**0.8) if any(count for _, count in rows) else 0

    def _inputs(self, case: Case) -> dict[str, Array]:
        named = zip(self._names, case.inputs(), strict=True)
        return {name: array[0] for name, array in named if array.ndim == 2}


def perplexity(rows: Sequence[Any]) -> Callable[[Array], float]:
    surprise, counts = np.array(rows, float).T
    return lambda picked: float(np.exp(surprise[picked].sum() / max(counts[picked].sum(), 1)))


def _unpadded(ids: Array) -> Array:
    """Without a mask, padding is a token that is repeated up to the end."""
    end = np.flatnonzero(ids != ids[-1]).max(initial=-1) + 1
    return np.arange(len(ids)) < (end if end < len(ids) - 1 else len(ids))
