"""Compares the pictures that a model makes with target pictures, by peak signal-to-noise ratio."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from gatecast_stages.errors import InputError
from gatecast_stages.metrics.kinds.arithmetic import PIXEL_SCALES
from gatecast_stages.metrics.labelled.frames import Frames, same_proportions
from gatecast_stages.metrics.labelled.reader import (
    Case,
    Evidence,
    Outputs,
    Reader,
    UnscorableError,
    clearest,
)
from gatecast_stages.runner import Array
from gatecast_stages.samples.images import in_mode, opened

_MOST_DB = 100


class Pictures(Reader):
    def __init__(self, evidence: Evidence) -> None:
        feed, case = evidence.standard.feed, evidence.first[0][1]
        self._frames = Frames(feed)
        self._bgr = feed.image.channels == "bgr" and not evidence.verify.decode
        self.outputs = [evidence.only_output("a picture", lambda a: self._fits(a, case))]
        pairs = [self._aligned(*sample) for sample in evidence.first[:16]]
        fits = {
            s: [_decibels(_scaled(found, s), true) for found, true in pairs] for s in PIXEL_SCALES
        }
        if not (scale := clearest(fits)):
            raise UnscorableError(
                "the first pictures do not show which values are black and white. "
                "Give `verify.decode`, a function that returns the picture from 0 to 1"
            )
        self._scale = scale

    def row(self, outputs: Outputs, case: Case) -> Any:
        """Gives the picture's PSNR, and that of one in a single colour."""
        found, wanted = self._aligned(outputs, case)
        flat = wanted.mean(axis=(0, 1))
        return _decibels(_scaled(found, self._scale), wanted), _decibels(flat, wanted)

    def bar(self, rows: Sequence[Any]) -> float:
        return float(np.median([flat for _, flat in rows])) + 3

    def _fits(self, output: Array, case: Case) -> bool:
        planes = self._frames.of(case.path).planes(output, self._frames.channels_last)
        return planes is not None and planes.shape[-1] in (1, 3)

    def _aligned(self, outputs: Outputs, case: Case) -> tuple[Array, Array]:
        frame = self._frames.of(case.path)
        planes = frame.planes(outputs[self.outputs[0]], self._frames.channels_last)
        if planes is None:
            raise InputError(f"the output for {case.path} has other proportions than its input")
        with opened(case.label) as file:
            if not same_proportions(file.size, frame.original):
                raise InputError(f"{case.label} has other proportions than {case.path}. Correct it")
            target = in_mode(file, "L" if planes.shape[-1] == 1 else "RGB")
            found, wanted = frame.aligned(planes, target, Image.Resampling.BICUBIC)
        return found[..., ::-1] if self._bgr else found, wanted.reshape(found.shape) / 255


def psnr(rows: Sequence[Any]) -> Callable[[Array], float]:
    """Takes the mean of each picture's, as papers do."""
    values = np.array(rows)[:, 0]
    return lambda picked: float(values[picked].mean())


def _scaled(values: Array, scale: tuple[int, int]) -> Array:
    black, white = scale
    return ((values.astype(np.float32) - black) / (white - black)).clip(0, 1)


def _decibels(found: Array, wanted: Array) -> float:
    return float(-10 * np.log10(max(np.mean((found - wanted) ** 2), 10 ** (-_MOST_DB / 10))))
