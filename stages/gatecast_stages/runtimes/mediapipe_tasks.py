"""MediaPipe Tasks, which sends usage metrics to Google. Only `gate.runtime.mediapipe` loads it.

A task is timed from a picture to its result. It gives no raw tensors, so outputs come from the
interpreter, which also times a model from before the stage that adds a task's metadata.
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
        return f"mediapipe {version('mediapipe')}" if self._is_packaged else super().runtime

    def time(self, inputs: Sequence[Array], calls: int) -> list[float]:
        if not self._is_packaged:
            return super().time(inputs, calls)
        size = (*inputs[0].shape[1:3], 3)
        pixels = np.random.default_rng(0).integers(0, 256, size, np.uint8)
        picture = mp.Image(mp.ImageFormat.SRGB, pixels)
        return [timed(lambda: self._task(picture)) for _ in range(calls)]

    @cached_property
    def _is_packaged(self) -> bool:
        return _METADATA in self.path.read_bytes()

    @cached_property
    def _task(self) -> Callable[[Any], object]:
        name, method = _TASKS[str(self.settings.task)]
        base = mp.tasks.BaseOptions(str(self.path), cpu_num_threads=self.settings.threads)
        # Building a thousand categories in Python would cost more than a small model does.
        few = {"max_results": 5} if method == "classify" else {}
        options = getattr(mp.tasks.vision, f"{name}Options")(base, **few)
        task = getattr(mp.tasks.vision, name).create_from_options(options)
        call: Callable[[Any], object] = getattr(task, method)
        return call
