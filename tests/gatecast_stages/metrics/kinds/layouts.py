"""Seeded outputs in the layouts of published models. Each maps an output's name to its samples."""

import numpy as np

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.metrics.kinds.arithmetic import sigmoid, softmax

SAMPLES = 24
SIDE = 128


def spec(*shape, name="x", dtype="float32"):
    return TensorSpec(name=name, dtype=dtype, shape=shape)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal((SAMPLES, *shape), np.float32)


def smooth(*shape, axes=(1, 2), seed=0):
    """Values whose neighbours along these axes are alike, with a standard deviation of 1."""
    values = normal(*shape, seed=seed)
    for axis in axes:
        values = sum(np.roll(values, step, axis) for step in range(12))
    return values / values.std()


class Scene:
    """What a detector finds at each place of a grid: about one place in thirty has an object."""

    def __init__(self, cells, classes, anchors=1):
        places, stride = anchors * cells**2, SIDE / cells
        grid = np.tile(np.indices((cells, cells))[::-1].reshape(2, -1).T, (anchors, 1))
        self.cells, self.offsets = cells, 0.5 * normal(places, 4)
        centres = (grid + 0.5 + 0.3 * self.offsets[..., :2]) * stride
        sizes = 20 * np.exp(0.5 * self.offsets[..., 2:])
        self.centred = np.dstack([centres, sizes]).astype(np.float32)
        self.corners = np.dstack([centres - sizes / 2, centres + sizes / 2]).astype(np.float32)
        self.object_logits = 2.5 * normal(places, 1) - 5
        self.classes = softmax(4 * normal(places, classes, seed=1))
        self.scores = sigmoid(self.object_logits) * self.classes
        points = centres[:, :, None] + 4 * normal(places, 17, 2)
        joined = np.concatenate([points, sigmoid(normal(places, 17, 1))], axis=-1)
        self.points = joined.reshape(SAMPLES, places, -1).astype(np.float32)

    def planes(self, *parts):
        """Gives them side by side, with the channels first."""
        return np.dstack(parts).swapaxes(1, 2).reshape(SAMPLES, -1, self.cells, self.cells)


def logit(chances):
    return np.log(chances.clip(1e-6) / (1 - chances).clip(1e-6))


def yolov5():
    scene = Scene(16, 20, anchors=3)
    return {"y": np.dstack([scene.centred, sigmoid(scene.object_logits), scene.classes])}


def darknet():
    scenes = (Scene(cells, 6, anchors=3) for cells in (8, 16))
    rows = {s.cells: np.dstack([s.offsets, s.object_logits, logit(s.classes)]) for s in scenes}
    return {
        f"y{n}": row.reshape(SAMPLES, 3, n, n, 11).transpose(0, 1, 4, 2, 3).reshape(-1, 33, n, n)
        for n, row in rows.items()
    }


def yolov8_with_masks():
    scene = Scene(16, 20)
    head = np.dstack([scene.centred, scene.scores, normal(256, 32)]).swapaxes(1, 2)
    return {"head": head, "prototypes": smooth(32, 24, 24, axes=(2, 3)).clip(-0.28)}


def yolov8_with_points():
    scene = Scene(16, 1)
    return {"y": np.dstack([scene.centred, scene.scores, scene.points]).swapaxes(1, 2)}


def scrfd():
    outputs = {}
    for scene in (Scene(cells, 1, anchors=2) for cells in (16, 8)):
        outputs[f"score{scene.cells}"] = scene.scores
        outputs[f"box{scene.cells}"] = 2 * np.exp(scene.offsets)
        outputs[f"points{scene.cells}"] = normal(2 * scene.cells**2, 10)
    return outputs


def yunet():
    scene = Scene(16, 1)
    face = sigmoid(normal(256, 1, seed=2))
    return {"face": face, "object": scene.scores, "box": scene.offsets, "points": normal(256, 10)}


def nanodet():
    """Its smaller grids have fewer places than there are classes."""
    scenes = [Scene(cells, 80) for cells in (10, 8, 7)]
    scores = {f"score{scene.cells}": scene.scores for scene in scenes}
    return scores | {f"box{scene.cells}": 2 * normal(scene.cells**2, 32) for scene in scenes}


def nanodet_plus():
    return {"y": np.dstack([Scene(20, 80).scores, 2 * normal(400, 32)])}


def centernet():
    scene = Scene(16, 5)
    sizes = scene.centred[..., 2:] / 8
    parts = {
        "heat": scene.scores,
        "size": sizes,
        "offset": scene.offsets[..., :2],
    }
    return {name: scene.planes(part) for name, part in parts.items()}


def detr():
    logits = normal(40, 92) - 4
    logits[..., 3], logits[..., -1] = 4 * normal(40, seed=1), 4
    return {"logits": logits, "boxes": sigmoid(normal(40, 4) - np.float32([0, 0, 1, 1]))}


def postprocessed():
    """What TFLite_Detection_PostProcess gives: ten rows, of which the last are only filling."""
    scene, counts = Scene(16, 5), 3 + np.arange(SAMPLES) % 8
    best = np.argsort(-scene.scores.max(axis=2), axis=1)[:, :10, None]
    boxes, scores = (np.take_along_axis(a, best, 1) for a in (scene.corners / SIDE, scene.scores))
    filled = np.arange(10) < counts[:, None]
    return {
        "boxes": boxes * filled[..., None],
        "classes": (scores.argmax(axis=2) * filled).astype(np.float32),
        "scores": scores.max(axis=2) * filled,
        "count": counts.astype(np.float32),
    }


def movenet():
    figure = 0.5 + 0.1 * normal(17, 2)[0] + 0.08 * normal(1, 2) + 0.02 * normal(17, 2, seed=1)
    return {"y": np.dstack([figure, sigmoid(normal(17, 1))])[:, None]}


def heat_maps():
    distances = np.indices((32, 24))[None, None] - (14 + 4 * normal(17, 2))[..., None, None]
    peaks = 0.9 * np.exp(-(distances**2).sum(axis=2) / 8)
    return {"y": peaks.astype(np.float32) + 0.003 * normal(17, 32, 24)}


def deeplab():
    logits = 2 * smooth(33, 33, 21)
    logits[..., 0] += 5
    return {"y": logits}


def two_class_mask():
    person = sigmoid(6 * smooth(32, 32) - 2)
    return {"y": np.stack([1 - person, person], axis=1)}


def next_frame():
    return {"y": 0.1 * smooth(1, 512, axes=(2,)), "state": 0.5 * normal(2, 128, 2)}


STATE = spec(1, 2, 128, 2, name="state")
FIRST, LAST = (spec(1, 3, SIDE, SIDE),), (spec(1, SIDE, SIDE, 3),)
LAYOUTS = {
    "YOLOv5": (yolov5, FIRST, "detection"),
    "Darknet": (darknet, FIRST, "detection"),
    "YOLOv8 with masks": (yolov8_with_masks, FIRST, "detection unknown"),
    "YOLOv8 with points": (yolov8_with_points, FIRST, "detection"),
    "SCRFD": (scrfd, FIRST, "detection"),
    "YuNet": (yunet, FIRST, "detection"),
    "NanoDet": (nanodet, FIRST, "detection"),
    "NanoDet-Plus": (nanodet_plus, FIRST, "detection"),
    "CenterNet": (centernet, FIRST, "detection"),
    "DETR": (detr, FIRST, "detection"),
    "a list from LiteRT": (postprocessed, LAST, "boxes"),
    "MoveNet": (movenet, LAST, "landmarks"),
    "heat maps": (heat_maps, FIRST, "map"),
    "DeepLab": (deeplab, LAST, "classes"),
    "DeepLab's indices": (lambda: {"y": deeplab()["y"].argmax(axis=-1)}, LAST, "labels"),
    "a mask of two classes": (two_class_mask, FIRST, "classes"),
    "depth": (lambda: {"y": 600 + 150 * smooth(32, 32)}, FIRST, "unknown"),
    "matting": (lambda: {"y": sigmoid(9 * smooth(32, 32))[:, None]}, FIRST, "map"),
    "enlarging": (lambda: {"y": 0.5 + 0.15 * smooth(32, 32, 3)}, LAST, "picture"),
    "audio tags": (lambda: {"y": sigmoid(2.5 * normal(527) - 7)}, (spec(1, 16000),), "map"),
    "a spectrum's mask": (
        lambda: {"y": sigmoid(2 * normal(1, 257)), "state": next_frame()["state"]},
        (spec(1, 1, 257), STATE),
        "gains unknown",
    ),
    "a block of sound": (next_frame, (spec(1, 1, 512), STATE), "sound unknown"),
    "features that peak": (lambda: {"y": 3 * normal(384)}, FIRST, "embedding"),
    "one box": (lambda: {"y": 0.5 + 0.1 * normal(4)}, FIRST, "regression"),
    "a rating": (lambda: {"y": 0.7 + 0.03 * normal(1)}, FIRST, "score"),
    "an age beside a sex": (
        lambda: {"age": 40 + 9 * normal(1), "sex": softmax(3 * normal(2))},
        FIRST,
        "score classes",
    ),
}
