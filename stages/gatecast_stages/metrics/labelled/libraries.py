"""The formulas that come from libraries. Only the `scoring` toolchain has those."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rapidfuzz.distance import Levenshtein

from gatecast_stages.runner import Array


def mean_ap(rows: Sequence[Any]) -> Callable[[Array], float]:
    """Gives COCO's average precision, over overlaps from 0.5 to 0.95 and objects of any size."""
    evaluation = COCOeval(_coco([r[0] for r in rows], True), _coco([r[1] for r in rows]), "bbox")
    evaluation.params.areaRng, evaluation.params.maxDets = [[0, np.inf]], [100]
    evaluation.evaluate()
    matched = evaluation.evalImgs

    def score(picked: Array) -> float:
        evaluation.evalImgs = [one if one and picked[one["image_id"]] else None for one in matched]
        evaluation.accumulate()
        precision = evaluation.eval["precision"]
        return float(precision[precision >= 0].mean()) if np.any(precision >= 0) else 0.0

    return score


def errors(rows: Sequence[Any]) -> Callable[[Array], float]:
    """Gives the edits of all texts over the length of the true ones, in letters or in words."""
    edits, lengths = np.array([(Levenshtein.distance(*row), len(row[0])) for row in rows]).T
    return lambda picked: float(edits[picked].sum() / max(lengths[picked].sum(), 1))


def spearman(rows: Sequence[Any]) -> Callable[[Array], float]:
    from scipy.stats import spearmanr  # It takes most of a second, which the others are spared.

    table = np.array(rows, float)
    return lambda picked: float(np.nan_to_num(spearmanr(*table[picked].T).statistic))


def _coco(pictures: Sequence[Sequence[Sequence[float]]], true: bool = False) -> Any:
    def annotations() -> Iterator[dict[str, Any]]:
        for image, boxes in enumerate(pictures):
            for left, top, right, bottom, one, other in boxes:
                width, height = max(right - left, 0), max(bottom - top, 0)
                rest = {"iscrowd": int(other)} if true else {"score": one}
                box = {"bbox": [left, top, width, height], "area": width * height, **rest}
                yield {"image_id": image, "category_id": int(one if true else other), **box}

    coco, boxes = COCO(), [{"id": n, **box} for n, box in enumerate(annotations(), 1)]
    coco.dataset = {
        "images": [{"id": image} for image in range(len(pictures))],
        "categories": [{"id": category} for category in {box["category_id"] for box in boxes}],
        "annotations": boxes,
    }
    coco.createIndex()
    return coco
