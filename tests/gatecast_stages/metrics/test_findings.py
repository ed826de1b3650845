"""Samples in which the source finds nothing are told from those with one find among many."""

import numpy as np
import pytest

from gatecast_stages.metrics.kinds.arithmetic import sigmoid
from tests.gatecast_stages.metrics.kinds import layouts
from tests.gatecast_stages.metrics.kinds.layouts import FIRST, LAST, LAYOUTS, normal, smooth, spec
from tests.support.judging import judge

SOUND = (spec(1, 512),)


def head(level):
    scene = layouts.Scene(16, 3)
    return {"y": np.dstack([scene.centred, level * scene.scores])}


def rows(level):
    outputs = layouts.postprocessed()
    return outputs | {"scores": level * outputs["scores"]}


def background(level):
    logits = layouts.deeplab()["y"]
    logits[..., 0] += 20 * (1 - level)
    return {"y": logits}


CASES = {
    "a head": (head, 0.01, FIRST, ()),
    "a head with faint scores": (head, 0.15, FIRST, ()),
    "a list of weak boxes": (rows, 0.1, LAST, ()),
    "a list of zeros": (lambda n: {k: n * a for k, a in rows(1).items()}, 0, LAST, ()),
    "an empty list": (lambda n: {"y": rows(1)["boxes"][:, :n]}, 0, LAST, ()),
    "a mask": (lambda n: {"y": n * sigmoid(9 * smooth(32, 32))[:, None]}, 0.1, FIRST, ["sigmoid"]),
    "a mask's logits": (lambda n: {"y": smooth(32, 32)[:, None] + 9 * (n - 1)}, 0, FIRST, ()),
    "classes of pixels": (background, 0, LAST, ()),
    "their indices": (lambda n: {"y": background(n)["y"].argmax(axis=-1)}, 0, LAST, ()),
    "speech": (lambda n: {"y": sigmoid(normal(1) + 12 * n - 6)}, 0, SOUND, ["sigmoid"]),
    "a sound": (lambda n: {"y": 0.1 * n * smooth(512, axes=(1,))}, 1e-4, SOUND, ()),
}


@pytest.mark.parametrize("name", CASES)
def test_one_find_is_enough_even_after_the_kinds_are_worked_out(name, monkeypatch):
    monkeypatch.setattr("gatecast_stages.metrics.judges._FIRST_SAMPLES", 20)
    make, level, inputs, endings = CASES[name]
    empty, full = make(level), make(1)
    assert judge(empty, empty, inputs=inputs, endings=endings)[0].blank
    late = {key: [*empty[key][:-1], full[key][-1]] for key in empty}
    assert not judge(late, late, inputs=inputs, endings=endings)[0].blank


@pytest.mark.parametrize("name", LAYOUTS)
def test_no_published_layout_is_taken_for_empty(name):
    make, inputs, _ = LAYOUTS[name]
    outputs = make()
    assert not judge(outputs, outputs, inputs=inputs)[0].blank


@pytest.mark.parametrize("stated", ["regression", {"kind": "score", "threshold": 0.001}])
def test_low_values_may_be_stated_to_mean_something(stated):
    low = sigmoid(normal(1) - 6)
    assert not judge(low, low, endings=["sigmoid"], kinds={"y": stated})[0].blank
