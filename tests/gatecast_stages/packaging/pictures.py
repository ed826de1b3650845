"""A project that classifies pictures, and what its source model makes of them."""

import numpy as np
from PIL import Image

from tests.support.models import infer

LABELS = [f"café {letter}" for letter in "abcdefghij"]
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]
DATA = f"data: {{calibration: pictures, image: {{mean: {MEAN}, std: {STD}}}}}\n"


def write_pictures(project):
    """Each of one colour with a little noise, so that a model tells them apart. One is grey."""
    random, paths = np.random.default_rng(0), []
    (folder := project.folder / "pictures").mkdir()
    for number in range(16):
        pixels = random.integers(0, 216, 3) + random.integers(0, 40, (16, 16, 3))
        paths.append(folder / f"{number:02}.png")
        Image.fromarray(pixels.astype(np.uint8)).save(paths[-1])
    Image.open(paths[-1]).convert("L").save(paths[-1])
    project.write("labels.txt", "\n".join(LABELS))
    return paths


def scores_of(source, picture):
    x = np.float32((np.asarray(Image.open(picture).convert("RGB"))[None] / 255 - MEAN) / STD)
    return infer(source, x.transpose(0, 3, 1, 2).copy() if source.suffix == ".onnx" else x)[0][0]
