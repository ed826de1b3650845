"""Compares a segmenter's classes with mask pictures, by mean intersection over union."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from gatecast_stages.errors import InputError
from gatecast_stages.metrics.labelled.frames import Frames, same_proportions
from gatecast_stages.metrics.labelled.reader import Case, Evidence, Outputs, Reader
from gatecast_stages.runner import Array
from gatecast_stages.samples.images import opened

_IGNORED = 255
_MOST_CLASSES_IN_ONE = 64


class Masks(Reader):
    def __init__(self, evidence: Evidence) -> None:
        self._frames = Frames(evidence.standard.feed)
        case = evidence.first[0][1]
        name = evidence.only_output("a map of classes", lambda a: self._planes(a, case) is not None)
        self.outputs = [name]
        first = [self._planes(outputs[name], case) for outputs, case in evidence.first]
        channels = first[0].shape[-1]
        low, high = min(p.min() for p in first), max(p.max() for p in first)
        counted = low >= 0 and high > 1 and channels == 1 and not any((p % 1).any() for p in first)
        whole = first[0].dtype.kind != "f" or counted
        self._cut = None if whole else 0.5 if low > -1e-3 and high < 1.001 else 0.0
        """Where a single channel is cut: a probability, a logit, or None for indices."""
        self._classes = channels if channels > 1 else _IGNORED if whole else 2
        counts = sum(
            np.bincount(_mask(c.label).ravel(), minlength=256)[:256] for _, c in evidence.first
        )
        assert isinstance(counts, np.ndarray)
        two_classes = self._classes == 2 or (whole and high <= 1)
        self._white = two_classes and counts[128:].sum() > counts[1:128].sum()
        """Whether the masks are black and white, where 255 is the object."""

    def row(self, outputs: Outputs, case: Case) -> Any:
        """Counts each class's pixels: those that are right, true, and predicted."""
        planes, mask = self._planes(outputs[self.outputs[0]], case), _mask(case.label)
        frame = self._frames.of(case.path)
        if not same_proportions((mask.shape[1], mask.shape[0]), frame.original):
            raise InputError(f"{case.label} has other proportions than {case.path}. Correct it")
        mask = (mask >= 128).astype(np.int32) if self._white else mask
        if (largest := mask[mask != _IGNORED].max(initial=0)) >= self._classes:
            raise InputError(
                f"{case.label} has the class {largest}, but the model's {self._classes} count from "
                f"0. A pixel that is not scored is {_IGNORED}"
            )
        if planes.shape[-1] > 1:
            found = planes.argmax(axis=-1)
        else:
            found = planes[..., 0] if self._cut is None else planes[..., 0] > self._cut
        found, wanted = frame.aligned(found, Image.fromarray(mask), Image.Resampling.NEAREST)
        found, wanted = found[wanted != _IGNORED].astype(int), wanted[wanted != _IGNORED]
        parts = (wanted[found == wanted], wanted, found[(found >= 0) & (found < self._classes)])
        return np.array([np.bincount(part, minlength=self._classes) for part in parts], np.int32)

    def bar(self, rows: Sequence[Any]) -> float:
        """Gives a tenth of the way to 1 from the score of the same pixels in a random order."""
        _, true, given = np.sum(rows, axis=0, dtype=float)
        if np.count_nonzero(true) < 2:
            return 1
        return 0.1 + 0.9 * _mean_iou(true * given / true.sum(), true, given)

    def _planes(self, output: Array, case: Case) -> Any:
        return self._frames.of(case.path).planes(output, self._frames.channels_last)


def mean_iou(rows: Sequence[Any]) -> Callable[[Array], float]:
    table = np.array(rows, float)
    return lambda picked: _mean_iou(*table[picked].sum(axis=0))


def looks_like_a_mask(path: str) -> bool:
    with opened(path) as picture:
        if picture.mode == "P" or picture.mode.startswith("I"):
            return len(np.unique(np.asarray(picture))) <= _MOST_CLASSES_IN_ONE
        counts = picture.convert("L").histogram()
        two_toned = sum(counts[16:240]) < 0.05 * sum(counts)
        return two_toned or picture.getcolors(_MOST_CLASSES_IN_ONE) is not None


def _mean_iou(right: Array, true: Array, given: Array) -> float:
    """Takes the mean over the classes that the labels have."""
    there = true > 0
    return float(np.mean(right[there] / (true + given - right)[there])) if there.any() else 0.0


def _mask(path: str) -> Array:
    with opened(path) as picture:
        values = np.asarray(picture).astype(np.int32).clip(0)
    if values.ndim == 3:
        colours = values[..., : 1 if values.shape[-1] == 2 else 3]
        if np.any(colours != colours[..., :1]):
            raise InputError(
                f"{path} marks its classes by colour. Save masks in grey or with a palette, so "
                "that a pixel's value is its class"
            )
        return np.ascontiguousarray(colours[..., 0])
    return values
