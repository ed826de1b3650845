"""Labels that are wrong must not decide a verdict."""

import numpy as np
import pytest

from gatecast_stages.metrics.scores import Scorer


def scored(best, labels, classes):
    scorer = Scorer(None)
    for index, label in zip(best, labels, strict=True):
        outputs = {"y": np.arange(classes)[None] == index}
        scorer.add(outputs, outputs, int(label))
    return scorer.chance(), scorer.label_shift()


@pytest.mark.parametrize("error", [-1, 0, 1])
def test_labels_off_by_one_are_noticed_though_neighbouring_classes_are_confused(error):
    random = np.random.default_rng(0)
    truth = random.integers(2, 98, 500)
    best = truth + random.choice([-1, 0, 1], 500, p=[0.1, 0.8, 0.1])
    assert scored(best, truth + error, 100) == (0.01 if error else None, -error)


def test_a_score_too_low_to_fall_by_two_points_decides_nothing():
    random = np.random.default_rng(0)
    best = random.integers(0, 1000, 2000)
    labels = np.where(np.arange(2000) < 30, best, random.integers(0, 1000, 2000))
    assert scored(best, labels, 1000) == (0.001, 0)
