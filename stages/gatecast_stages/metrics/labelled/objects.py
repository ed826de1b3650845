"""Reads a detector's boxes, for mean average precision."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gatecast_stages.errors import InputError
from gatecast_stages.messages.metrics import Objects, Truth
from gatecast_stages.metrics.kinds.arithmetic import as_corners, overlap, suppressed
from gatecast_stages.metrics.kinds.boxes import Boxes
from gatecast_stages.metrics.kinds.detection import Detection
from gatecast_stages.metrics.labelled.frames import Frames, same_proportions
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
from gatecast_stages.samples.labels import class_indices

_ORDERS: dict[str, Callable[[Array], Array]] = {
    "xyxy": lambda boxes: boxes,
    "yxyx": lambda boxes: boxes[:, [1, 0, 3, 2]],
    "cxcywh": lambda boxes: as_corners(boxes, False),
    "xywh": lambda boxes: np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
}
_LEAST_SCORE, _MOST_CANDIDATES, _MOST_BOXES = 0.001, 3000, 100
_SUPPRESSED = 0.65
"""In a raw head, a box gives way to a better one of its class that it overlaps by this much."""
_ASK = "Give `verify.decode`, a function that turns the outputs into boxes"

Form = tuple[str, str]
"""The order of a box's values, and their units."""


class Detections(Reader):
    """The labels show which order, units and numbering of classes the source has."""

    def __init__(self, evidence: Evidence) -> None:
        assert evidence.truth
        self._frames, verify = Frames(evidence.standard.feed), evidence.verify
        self._measure, self.outputs = None, [DECODED]
        forms = [("xyxy", "pixels")]
        if not verify.decode:
            self._measure = _measure(evidence)
            names = [output.spec.name for output in self._measure.outputs]
            _, whole = _detections(self._measure, evidence.first[0][0])
            self.outputs = names if whole else []
            orders = [verify.box_order] if verify.box_order else list(_ORDERS)
            units = [verify.box_units] if verify.box_units else ["pixels", "fractions"]
            forms = [(order, unit) for order in orders for unit in units]
        matches: dict[Form, list[tuple[float, int, int]]] = {form: [] for form in forms}
        for outputs, case in evidence.first:
            wanted, table = self._wanted(case), self._table(outputs)[:300]
            table = table[table[:, 4] >= 0.3 * table[:, 4].max(initial=0)]
            for form in forms:
                matches[form] += _matches(wanted, self._placed(table, form, case))
        fits = {form: [fit for fit, _, _ in found] for form, found in matches.items()}
        if max(np.count_nonzero(fit) / max(len(fit), 1) for fit in fits.values()) < 0.2:
            cause = "Check `decode`" if verify.decode else f"They may need anchors. {_ASK}"
            raise UnscorableError(
                "the source's boxes meet few of the true ones in the first pictures. "
                f"{cause}, and check the labels and `data.image`"
            )
        if not (chosen := clearest(fits)):
            raise UnscorableError(
                "the first pictures do not show how the boxes are written. "
                "Give `verify.box_order` and `verify.box_units`"
            )
        self._form = chosen
        pairs = [(true, given) for fit, true, given in matches[chosen] if fit]
        self._indices = _numbering(evidence.truth, pairs)

    def row(self, outputs: Outputs, case: Case) -> Any:
        wanted, found = self._wanted(case), self._placed(self._table(outputs), self._form, case)
        wanted[:, 4] = [self._indices[int(category)] for category in wanted[:, 4]]
        if isinstance(self._measure, Detection):
            found = suppressed(found, corners=True, same_object=_SUPPRESSED, most=_MOST_BOXES)
        return wanted, found[:_MOST_BOXES].astype(np.float32)

    def bar(self, rows: Sequence[Any]) -> float:
        return 0.05

    def _table(self, outputs: Outputs) -> Array:
        """Gives a row for each box, best first: its four values, its score and its class."""
        if measure := self._measure:
            table, _ = _detections(measure, outputs)
        elif (table := outputs[DECODED]).size and table.shape[-1:] != (6,):
            raise InputError(
                f"verify.decode returned the shape {list(table.shape)}. "
                "Return a row for each box: left, top, right, bottom, score and class"
            )
        table = table.reshape(-1, 6).astype(float)
        table = table[np.isfinite(table).all(axis=1)]
        return np.asarray(table[np.argsort(-table[:, 4], kind="stable")[:_MOST_CANDIDATES]])

    def _placed(self, table: Array, form: Form, case: Case) -> Array:
        """Makes the boxes corners in the input's pixels, cut to the picture."""
        frame = self._frames.of(case.path)
        scale = np.tile(frame.whole, 2) if form[1] == "fractions" else 1
        corners = _ORDERS[form[0]](table[:, :4]) * scale
        # A misread box that is far larger than the input must not become one that fills it.
        near = (np.abs(corners / np.tile(frame.whole, 2) - 0.5) < 0.75).all(axis=1, keepdims=True)
        cut = np.where(near, corners.clip(*np.tile(frame.visible, 2)), corners)
        return np.hstack([cut, table[:, 4:]])

    def _wanted(self, case: Case) -> Array:
        """Gives each true box in the input's pixels, its class, and whether it is ignored."""
        frame, objects = self._frames.of(case.path), Objects.model_validate(case.label)
        size = objects.size or frame.original
        if not same_proportions(size, frame.original):
            raise InputError(
                f"{case.path} is {frame.original[0]} x {frame.original[1]} when it is upright, but "
                f"its boxes were drawn on {size[0]:g} x {size[1]:g}. Correct one of the two"
            )
        table = np.array(objects.boxes, float).reshape(-1, 6)
        whole = table[:, :4] * np.tile(frame.resized / size, 2) + np.tile(frame.offset, 2)
        table[:, :4] = whole.clip(*np.tile(frame.visible, 2))
        seen, full = ((b[:, 2:4] - b[:, :2]).prod(axis=1) for b in (table, whole))
        table[seen < full / 2, 5] = 1  # Of an object that is mostly cut off, nothing is asked.
        return np.asarray(table[seen > 0])


def _measure(evidence: Evidence) -> Boxes | Detection:
    """Finds the outputs that hold boxes, as the gate does after a quantization."""
    standard = evidence.standard
    budgets = standard.budgets.model_copy(update={"min_cosine": None})
    first = [list(outputs.values()) for outputs, _ in evidence.first]
    for judge in replace(standard, lossy=True, budgets=budgets).judges(first):
        if isinstance(judge.measure, Boxes | Detection):
            return judge.measure
    raise UnscorableError(f"no output reads as a list of boxes or as a detection head. {_ASK}")


def _detections(measure: Boxes | Detection, outputs: Outputs) -> tuple[Array, bool]:
    """Gives the rows of the boxes, and whether the outputs hold no more, such as keypoints."""
    arrays = [outputs[output.spec.name] for output in measure.outputs]
    return measure.detections(arrays, _LEAST_SCORE)


def _matches(wanted: Array, found: Array) -> Iterator[tuple[float, int, int]]:
    """Yields how well each true box is met, its class, and that of the best box on it."""
    for box in wanted[wanted[:, 5] == 0]:
        fits = overlap(box[:4], found[:, :4])
        near = np.flatnonzero(fits > 0.5)
        yield (fits[near[0]], int(box[4]), int(found[near[0], 5])) if near.size else (0, 0, 0)


def _numbering(truth: Truth, pairs: Sequence[tuple[int, int]]) -> dict[int, int]:
    """Gives the model's index for each class of the labels. A background class may shift all."""
    used = sorted({box[4] for value in truth.values for box in Objects.model_validate(value).boxes})
    listed, names = sorted({*used, *truth.categories}), [truth.categories.get(c, "") for c in used]
    bases = [used, [listed.index(category) for category in used]]
    with suppress(InputError):
        known = class_indices(names, truth.class_names, None, by_folder=False)
        bases = [[known[name] for name in names]] if truth.class_names else bases
    choices = {tuple(index + shift for index in base) for base in bases for shift in (-1, 0, 1)}
    right = {c: [c[used.index(true)] == given for true, given in pairs] for c in choices}
    if not (chosen := clearest(right)) or np.mean(right[chosen]) < 0.5:
        raise UnscorableError(
            "the first pictures do not show which of the model's classes each class of the labels "
            "is. Name the model's in `data.classes`, or renumber them in `verify.decode`"
        )
    return dict(zip(used, chosen, strict=True))
