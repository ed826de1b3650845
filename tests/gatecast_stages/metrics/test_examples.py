"""Which samples a report shows, and how each kind of output is drawn."""

import json

import numpy as np
import pytest

from gatecast_stages.messages.examples import Examples
from gatecast_stages.metrics.kinds.arithmetic import softmax
from gatecast_stages.samples.vocabulary import Vocabulary
from tests.gatecast_stages.metrics.kinds.layouts import FIRST, LAST, LAYOUTS, normal, spec
from tests.support.judging import examples

pytestmark = pytest.mark.filterwarnings("error")
PARTS = {
    "a list from LiteRT": "boxes",
    "YOLOv5": "boxes",
    "SCRFD": "chances",
    "MoveNet": "points",
    "DeepLab": "picture",
    "DeepLab's indices": "picture",
    "depth": "picture",
    "matting": "picture",
    "enlarging": "picture",
    "audio tags": "chances",
    "a block of sound": "curve",
    "features that peak": "curve",
    "one box": "text",
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_sample_that_changed_comes_first_in_every_layout(name):
    make, inputs, _ = LAYOUTS[name]
    outputs = make()
    damaged = {key: array.copy() for key, array in outputs.items()}
    for array in damaged.values():
        array[6] = array[10]
    found = examples(outputs, damaged, inputs)
    assert Examples.model_validate_json(found.model_dump_json()) == found
    worst, *others = found.samples
    assert (worst.name, len(others)) == ("sample 7", 3)
    source, model, *_ = worst.outputs[0].panels
    assert source != model
    assert name not in PARTS or getattr(source, PARTS[name])


@pytest.mark.parametrize(
    ("inputs", "written", "order"),
    [
        (FIRST, (16, 32, 64, 96), None),
        (FIRST, (0.125, 0.25, 0.5, 0.75), None),
        (LAST, (0.25, 0.125, 0.75, 0.5), None),
        (LAST, (0.125, 0.25, 0.5, 0.75), "xyxy"),
        (FIRST, (16, 32, 48, 64), "xywh"),
    ],
)
def test_a_box_is_drawn_where_it_lies(inputs, written, order):
    rows = np.tile(np.float32([[*written, 0.9, 1]] * 2), (8, 1, 1))
    names = ("cat", "dog")
    found = examples(rows, rows, inputs, {"y": "boxes"}, box_order=order, class_names=names)
    box = found.samples[0].outputs[0].panels[0].boxes[0]
    assert (box.corners, box.label) == ((0.125, 0.25, 0.5, 0.75), "dog 0.90")


def test_a_recognisers_text_is_spelled_in_an_alphabet_without_its_blank():
    def scores(*letters):
        return np.tile(softmax(9 * np.eye(14, dtype=np.float32)[[*letters, *[0] * 9]]), (8, 1, 1))

    found = examples(scores(3, 3, 1, 13, 2), scores(3, 0, 3, 1, 2), alphabet=tuple("abcdefghijkl"))
    assert [panel.text for panel in found.samples[0].outputs[0].panels] == ["ca b", "ccab"]


def test_a_score_has_a_curve_over_all_samples():
    scores = 0.7 + 0.03 * normal(1)
    (overview,) = examples(scores, scores + 0.1, (spec(1, 512),)).overviews
    np.testing.assert_allclose(overview.panels[1].curve, scores.ravel() + 0.1)


@pytest.mark.parametrize("words", ["NaN or infinity", "another shape"])
def test_a_ruined_output_is_shown_too(words):
    found = list(expected := normal(40))
    found[2] = found[2][:30] if words == "another shape" else found[2] * np.nan
    worst = examples(expected, found).samples[0]
    assert (worst.name, worst.change) == ("sample 3", words)
    assert np.isfinite(worst.outputs[0].panels[1].curve).all()


@pytest.mark.parametrize(
    ("decoder", "vocabulary"),
    [
        ("WordPiece", {"a": 0, "caf": 1, "##é": 2}),
        ("ByteLevel", {"a": 0, "Ġcaf": 1, "Ã©": 2}),
        ("Metaspace", [["▁a", -1], ["▁caf", -2], ["é", -3]]),
    ],
)
def test_tokens_are_spelled_out(tmp_path, decoder, vocabulary):
    whole = {"model": {"vocab": vocabulary}, "decoder": {"type": decoder}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(whole))
    assert Vocabulary.read(tmp_path).text([0, 1, 2]) == "a café"
