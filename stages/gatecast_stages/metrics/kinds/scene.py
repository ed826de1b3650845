"""One sample's input as a person would see it, and the words for a model's numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gatecast_stages.messages.examples import Box, Legend, Panel
from gatecast_stages.messages.feed import Feed
from gatecast_stages.metrics.kinds.arithmetic import PIXEL_SCALES, as_corners
from gatecast_stages.metrics.kinds.drawing import curves, pictured, planes, stretched, written
from gatecast_stages.metrics.kinds.output import is_picture
from gatecast_stages.runner import Array
from gatecast_stages.samples.vocabulary import Vocabulary

MOST_BOXES, _MOST_LISTED = 30, 8
_LARGEST_FRACTION = 2
"""A box may reach past the picture's edge. Larger coordinates count pixels."""


@dataclass(frozen=True)
class Scene:
    """What a `Measure` may draw its outputs on, and name them with."""

    feed: Feed
    inputs: Sequence[Array]
    legend: Legend
    vocabulary: Vocabulary | None = None

    @cached_property
    def picture(self) -> Array | None:
        """The first input that is a picture, as rows of RGB pixels from 0 to 1."""
        if self._tensor is None or (pixels := planes(self._tensor)) is None:
            return None
        steps = self.feed.image
        pixels = np.nan_to_num(pixels) * np.ravel(steps.std) + np.ravel(steps.mean)
        low, high = pixels.min() + 1e-3, pixels.max() - 1e-3
        usual = ((pixels - a) / (b - a) for a, b in PIXEL_SCALES if a <= low and high <= b)
        return self.in_rgb(next(usual, stretched([pixels])[0]))

    @cached_property
    def given(self) -> Panel | None:
        """Shows the input: a picture, a text, or else the first input's values."""
        if self.picture is not None:
            return pictured(self.picture)
        named = dict(zip((spec.name for spec in self.feed.inputs), self.inputs, strict=True))
        first = named.get("input_ids", named[self.feed.data_inputs[0].name])
        if first.dtype.kind != "f":
            mask = named.get("attention_mask", np.ones(0))
            first = first[mask != 0] if mask.shape == first.shape else first
            words = self.vocabulary if first.dtype.kind in "iu" else None
            return Panel(text=words.text(first.ravel().tolist()) if words else written(first, 60))
        first = np.nan_to_num(first, posinf=0, neginf=0)
        if (plane := planes(first)) is not None:
            return pictured(stretched([plane.mean(axis=-1)])[0])
        return curves(first)[0] if first.size > 1 else Panel(text=written(first))

    def in_rgb(self, pixels: Array) -> Array:
        if pixels.shape[-1] < 3:
            return pixels[..., :1].repeat(3, axis=-1)
        return pixels[..., 2::-1] if self.feed.image.channels == "bgr" else pixels[..., :3]

    def class_name(self, index: int, count: int | None = None) -> str:
        """Names one of so many classes. Names that are more or fewer belong to another output."""
        names = self.legend.class_names
        known = 0 <= index < len(names) and count in (None, len(names))
        return names[index].split(",")[0] if known else f"class {index}"

    def placed(self, points: Sequence[Array], order: str | None = None) -> list[Array] | None:
        """Gives rows of two coordinates as fractions of the picture, from its left and its top.

        Where they do not lie on it, as offsets from anchors do not, it gives None.
        """
        if self.picture is None or self._tensor is None:
            return None
        every = np.vstack(points)
        fractions = np.abs(every).max(initial=0) <= _LARGEST_FRACTION
        # TensorFlow's models take channels last, and give fractions with y first.
        y_first = order == "yxyx" if order else fractions and self._tensor.shape[-1] <= 4
        size = 1 if fractions else np.array(self.picture.shape[1::-1])
        placed = [(side[:, ::-1] if y_first else side) / size for side in points]
        outside = np.abs(np.vstack(placed) - 0.5) > 0.65
        return None if outside.sum() > 0.25 * outside.size else placed

    def boxed(
        self, sides: Sequence[Array], corners: bool | None, classes: int | None = None
    ) -> list[Panel]:
        """Shows each model's rows of a box, a score and a class. `corners` says whether a box is
        two of those, or a centre and a size. With None it is encoded, and only scores are shown."""
        sides = [rows[np.argsort(-rows[:, 4])] for rows in sides]
        best, placed = [rows[:MOST_BOXES] for rows in sides], None
        if corners is not None:
            points = [self._corners(rows[:, :4], corners).reshape(-1, 2) for rows in best]
            placed = self.placed(points, self.legend.box_order)
        if placed is None or not self.given:
            return [self._listed(rows, classes) for rows in sides]
        panels = []
        for rows, ends in zip(best, placed, strict=True):
            alone = classes == 1 or not (self.legend.class_names or rows[:, 5].any())
            names = ("" if alone else f"{self.class_name(int(n), classes)} " for n in rows[:, 5])
            boxes = tuple(
                Box(corners=tuple(box), label=f"{name}{score:.2f}")
                for name, score, box in zip(names, rows[:, 4], ends.reshape(-1, 4), strict=True)
            )
            text = f"{len(rows) or 'Nothing'}{' or more' * (len(rows) == MOST_BOXES)} found"
            panels.append(self.given.model_copy(update={"boxes": boxes, "text": text}))
        return panels

    def _listed(self, rows: Array, classes: int | None) -> Panel:
        """Gives each class that is found its best score. The rows fall by their scores."""
        labels, firsts, counts = np.unique(rows[:, 5], return_index=True, return_counts=True)
        chances = tuple(
            (f"{self.class_name(int(labels[n]), classes)} ({counts[n]}x)", rows[firsts[n], 4])
            for n in np.argsort(firsts)[:_MOST_LISTED]
        )
        text = "Its boxes cannot be placed on the input." if chances else "Nothing found"
        return Panel(chances=chances, text=text)

    def _corners(self, boxes: Array, corners: bool) -> Array:
        if (order := self.legend.box_order) == "xywh":
            return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        return as_corners(boxes, order != "cxcywh" if order else corners)

    @cached_property
    def _tensor(self) -> Array | None:
        pairs = zip(self.feed.inputs, self.inputs, strict=True)
        found = (a[0] if a.ndim == 4 else a for spec, a in pairs if is_picture(spec))
        return next(found, None)
