"""Changes that a cosine misjudges, each on a tiny model, through `compare` with its defaults."""

import numpy as np
import pytest

from gatecast.workflows.compare import compare
from tests.support.models import OnnxBuilder

FLOAT = np.float32


class Net(OnnxBuilder):
    """With `levels`, its weights are stored as integers of so many levels on each side of zero."""

    def __init__(self, *shape, levels=None):
        super().__init__(*shape)
        self.levels = levels

    def dense(self, x, before, after, scale=1):
        weights = scale * self.normal(before, after, fan_in=2 * before)
        if self.levels:
            step = np.abs(weights).max() / self.levels
            stored = np.rint(weights / step).astype(np.int8)
            weights = self.op("DequantizeLinear", stored, FLOAT(step))
        return self.op("MatMul", x, weights)

    def flat(self, x, *shape):
        return self.op("Reshape", x, np.array(shape, np.int64))

    def rounded(self, x, step):
        return self.op("Mul", self.op("Round", self.op("Div", x, FLOAT(step))), FLOAT(step))


@pytest.fixture
def judged(project, monkeypatch):
    """Builds a float model and a changed one, and gives the verdict and the output's figures."""
    monkeypatch.chdir(project.folder)

    def judged(build, shape, levels=127, **change):
        paths = []
        for name, net, keys in (
            ("float", Net(1, *shape), {}),
            ("changed", Net(1, *shape, levels=levels), change),
        ):
            output, *sizes = build(net, **keys)
            paths.append(net.save(project.folder / f"{name}.onnx", output, *sizes))
        project.samples("s.npy", 100, *shape)
        result = compare(*paths, {"latency": "off"}, project.folder / "s.npy")
        return result.verdict, result.fidelity["outputs"]["y"]

    return judged


def language_model(net, activation_step=None):
    hidden = net.dense(net.input, 32, 32)
    hidden = net.rounded(hidden, activation_step) if activation_step else hidden
    return net.op("Add", net.dense(hidden, 32, 200, scale=5), FLOAT(-90)), 1, 6, 200


@pytest.mark.parametrize("change", [{"levels": 7}, {"activation_step": 0.7}])
def test_a_language_model_that_picks_other_tokens_is_rejected(judged, change):
    status, output = judged(language_model, (6, 32), **change)
    assert (status, output["kind"]) == ("fail", "classes")
    assert output["cosine"] > 0.999


def reranker(net, shift=0):
    return net.op("Add", net.dense(net.input, 64, 1), FLOAT(shift)), 1, 1


def test_a_reranker_that_swaps_pairs_is_rejected(judged):
    status, output = judged(lambda net: reranker(net, shift=-9), (64,), levels=2)
    assert (status, output["kind"]) == ("fail", "score")
    assert output["cosine"] > 0.999


def test_a_reranker_whose_scores_only_cross_zero_passes(judged):
    status, output = judged(reranker, (64,), shift=0.1)
    assert (status, output["kind"]) == ("pass", "score")
    assert output["cosine"] < 0.98


def head(net, boxes=1, scores=1):
    places = net.flat(net.input, 1, 64, 12)
    offsets = net.op("Mul", net.dense(places, 12, 4), FLOAT(boxes))
    chances = net.op("Sigmoid", net.op("Add", net.dense(places, 12, 3, scale=3), FLOAT(-6)))
    return net.op("Concat", offsets, net.op("Mul", chances, FLOAT(scores)), axis=2), 1, 64, 7


@pytest.mark.parametrize("change", [{"boxes": 1.45}, {"boxes": 0.7, "scores": 0.7}])
def test_a_detector_whose_outputs_changed_their_scale_is_rejected(judged, change):
    status, output = judged(head, (3, 16, 16), **change)
    assert (status, output["kind"]) == ("fail", "detection")
    assert output["cosine"] > 0.98


def enlarger(net, step=None):
    grey = net.op("Add", net.dense(net.input, 8, 8, scale=0.15), FLOAT(0.5))
    nothing, scales = np.zeros(0, FLOAT), FLOAT([1, 1, 4, 4])
    picture = net.op("Resize", grey, nothing, scales, mode="linear")
    return net.rounded(picture, step) if step else picture, 1, 3, 32, 32


def test_a_picture_in_16_levels_is_rejected(judged):
    status, output = judged(enlarger, (3, 8, 8), step=1 / 15)
    assert (status, output["kind"]) == ("fail", "picture")
    assert output["cosine"] > 0.999


def rare_scores(net, step=None):
    """Only a sample whose first value is high has anything to show."""
    shown = net.op("Mul", net.op("Slice", net.input, [0, 0], [1, 1], [2, 3]), FLOAT(4))
    logits = net.op("Add", net.dense(net.input, 16, 16), net.op("Add", shown, FLOAT(-9)))
    scores = net.op("Sigmoid", logits)
    return net.rounded(scores, step) if step else scores, 1, 1, 16, 16


def test_a_map_that_is_nearly_all_zero_passes_in_256_levels(judged):
    status, output = judged(rare_scores, (1, 16, 16), step=1 / 255)
    assert (status, output["kind"]) == ("pass", "map")
    assert output["cosine"] < 0.98


def box_list(net, order=range(10)):
    values = net.op("Sigmoid", net.dense(net.flat(net.input, 1, 10, 24), 24, 4))
    corners = net.op("Add", net.op("Mul", values, FLOAT(40)), FLOAT([0, 0, 50, 50]))
    scores = np.linspace(0.9, 0.3, 10, dtype=FLOAT).reshape(1, 10, 1)
    table = net.op("Concat", corners, scores, axis=2)
    return net.op("Gather", table, np.array(order), axis=1), 1, 10, 5


def test_a_float_list_of_boxes_with_two_rows_swapped_passes(judged):
    status, output = judged(box_list, (3, 8, 10), levels=None, order=[1, 0, *range(2, 10)])
    assert (status, output["kind"]) == ("pass", "boxes")


def speech(net, pace=1.0):
    """Gives a tone whose pitch follows the input, and whose length only shows as it runs."""
    pitch = net.op("Add", net.flat(net.dense(net.input, 16, 1, scale=0.03), 1), FLOAT(0.2))
    length = net.op("Mul", net.flat(pitch), FLOAT(30000 * pace))
    clock = net.op("Range", FLOAT(0), length, FLOAT(1))
    return net.flat(net.op("Sin", net.op("Mul", clock, pitch)), 1, -1), 1, "time"


@pytest.mark.parametrize(("pace", "expected"), [(1.03, "pass"), (1.4, "fail")])
def test_speech_may_have_a_somewhat_different_length(judged, pace, expected):
    status, output = judged(speech, (16,), pace=pace)
    assert (status, output["kind"], output["shapes_match"]) == (expected, "sound", True)
