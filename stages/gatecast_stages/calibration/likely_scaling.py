"""Tries each usual scaling of pixels on a classifier, where the user has stated none.

Fed as it was trained, a classifier is sure of each picture, and of different classes for different
pictures. Fed otherwise it is unsure, or sure of the same few classes. The answer never
chooses a scaling: it gives a hint, or stops a run whose default looks wrong.
"""

import time
from collections.abc import Mapping

import numpy as np

from gatecast_stages.inference.encoding import decode
from gatecast_stages.inference.opening import open_runner, own_place
from gatecast_stages.messages.feed import Feed
from gatecast_stages.options.samples import TrialOptions
from gatecast_stages.options.scalings import SCALINGS
from gatecast_stages.runner import Array
from gatecast_stages.samples.stream import Entry, Samples
from gatecast_stages.stage import Job, Product

_PICTURES = 32
_FEWEST_PICTURES = 16
_FEWEST_CLASSES = 10
_USUAL_SIZE = (224, 224)
_CLEAR_ERRORS = 3
_TELLING = 0.8
"""The share of the most information possible, under which the model may be no classifier."""


def run(job: Job[TrialOptions]) -> Product:
    assert job.feed
    signature = job.model.signature
    runner = open_runner(own_place(job.model), job.model.path, signature)
    names = [name for name in SCALINGS if name != "imagenet" or 3 in signature.inputs[0].shape]
    scores: dict[str, list[Array]] = {name: [] for name in names}
    deadline = time.monotonic() + (job.options.seconds or np.inf)
    for entries in zip(*(_pictures(job.feed, name) for name in names), strict=True):
        for name, entry in zip(names, entries, strict=True):
            first = decode(runner.run(entry.load()), signature.outputs)[0]
            if first.ndim < 2 or not _FEWEST_CLASSES <= first[0].size == max(first.shape[1:]):
                return Product(facts={"likely": []}, unchanged=True)
            scores[name].append(first[0].ravel())
        if time.monotonic() > deadline:
            break
    likely = likely_scalings({name: np.array(rows, np.float64) for name, rows in scores.items()})
    return Product(facts={"likely": [*likely]}, unchanged=True)


def likely_scalings(scores: Mapping[str, Array]) -> list[str]:
    """Return the one or two scalings that clearly beat the others, or none.

    `scores` holds the model's row of scores for each picture, under each scaling.
    """
    pictures, classes = next(iter(scores.values())).shape
    if pictures < _FEWEST_PICTURES or classes < _FEWEST_CLASSES:
        return []
    told = {name: _information(rows) for name, rows in scores.items()}
    ranked = sorted(told, key=lambda name: -told[name].mean())
    best = told[ranked[0]]
    if not best.mean() >= _TELLING * np.log(min(pictures, classes)):
        return []
    gaps = {name: best - told[name] for name in ranked}
    errors = _CLEAR_ERRORS / np.sqrt(pictures)
    close = [name for name, gap in gaps.items() if gap.mean() <= errors * gap.std(ddof=1)]
    return close if len(close) <= 2 else []


def _information(scores: Array) -> Array:
    """How far each picture's probabilities are from the mean over all pictures, in nats."""
    if scores.min() < 0:
        scores = np.exp(scores - scores.max(axis=1, keepdims=True))
    shares = (scores + 1e-30) / (scores + 1e-30).sum(axis=1, keepdims=True)
    return np.asarray((shares * np.log(shares / shares.mean(axis=0))).sum(axis=1))


def _pictures(feed: Feed, scaling: str) -> list[Entry]:
    """The same pictures under any scaling, from all over the listing."""
    steps = SCALINGS[scaling].steps
    if any(isinstance(dim, str) for dim in feed.inputs[0].shape[1:]):
        steps = steps.model_copy(update={"resize": _USUAL_SIZE})
    entries = list(Samples(feed.model_copy(update={"image": steps})))
    return entries[:: max(1, len(entries) // _PICTURES)][:_PICTURES]
