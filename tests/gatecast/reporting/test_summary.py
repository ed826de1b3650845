"""What the table and the lines below it say."""

import pytest

from gatecast.reporting.summary import cells, remarks, speed
from tests.support.clock import time_models_at
from tests.support.models import classifier_project, onnx_classifier, onnx_dense
from tests.support.project import passed


@pytest.mark.parametrize(
    ("ratio", "words"),
    [(0.3125, "3.2x faster"), (0.8, "1.25x faster"), (0.995, "same speed"), (1.1, "1.10x slower")],
)
def test_a_ratio_reads_as_a_speed(ratio, words):
    assert speed(ratio) == words


def test_a_passed_build_ends_with_one_line_against_the_source(project, monkeypatch):
    time_models_at(monkeypatch, lambda model: 4 if model.quantized else 10)
    onnx_dense(project.folder / "net.onnx")
    last = remarks(passed(project.run("model: net.onnx\ntargets: [onnx-dynamic]")))[-1]
    assert last.startswith("Against the source: 2.5x faster, 26% of its size (")
    assert last.endswith("0% of the answers changed on generated inputs.")


def test_a_row_says_at_which_size_it_was_timed(project, monkeypatch):
    time_models_at(monkeypatch, lambda model: 10)
    onnx_classifier(project.folder / "net.onnx", batch="batch")
    build = passed(project.run("model: net.onnx\ntargets: [onnx]\ngate: {dims: {batch: 3}}"))
    assert cells(build.stages[-1])[1] == "10 ms at batch 3"


def test_a_row_that_fails_with_equal_outputs_says_why(project):
    config = "targets: [onnx]\ngate: {latency: off, max_size_mb: 0.001, reproducer: off}"
    (build,) = project.run(classifier_project(project, "onnx") + config).builds
    assert cells(build.decisive)[-1] == "fail: too large"
