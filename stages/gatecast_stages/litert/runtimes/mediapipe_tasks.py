"""MediaPipe Tasks, which sends usage metrics to Google. Only `gate.runtime.mediapipe` loads it.

A task is timed from a picture to its result. It gives no raw tensors, so outputs come from the
interpreter, which also times a model that no task can load yet.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.metadata import version
from typing import Any

import mediapipe as mp
import numpy as np

from gatecast_stages.litert.runner import LiteRtRunner
from gatecast_stages.meters import timed
from gatecast_stages.runner import Array

_TASKS = {
    "image-classifier": ("ImageClassifier", "classify"),
    "image-embedder": ("ImageEmbedder", "embed"),
}
_METADATA = b"TFLITE_METADATA"


class MediaPipeRunner(LiteRtRunner):
    @property
    def runtime(self) -> str:
        return f"mediapipe {version('mediapipe')}" if self._suits_a_task else super().runtime

    def time(self, inputs: Sequence[Array], calls: int) -> list[float]:
        if not self._suits_a_task:
            return super().time(inputs, calls)
        size = (*inputs[0].shape[1:3], 3)
        pixels = np.random.default_rng(0).integers(0, 256, size, np.uint8)
        picture = mp.Image(mp.ImageFormat.SRGB, pixels)
        return [timed(lambda: self._task(picture)) for _ in range(calls)]

    @cached_property
    def _suits_a_task(self) -> bool:
        """Only raw pixels need no metadata to say how they are normalised."""
        first = self._interpreter.get_input_details()[0]
        pixels = first["dtype"] == np.uint8 and list(first["shape"][3:]) == [3]
        return pixels or _METADATA in self.path.read_bytes()

    @cached_property
    def _task(self) -> Callable[[Any], object]:
        name, method = _TASKS[self.settings.options["mediapipe"]]
        base = mp.tasks.BaseOptions(str(self.path), cpu_num_threads=self.settings.threads)
        # Building a thousand categories in Python would cost more than a small model does.
        few = {"max_results": 5} if method == "classify" else {}
        options = getattr(mp.tasks.vision, f"{name}Options")(base, **few)
        task = getattr(mp.tasks.vision, name).create_from_options(options)
        call: Callable[[Any], object] = getattr(task, method)
        return call
