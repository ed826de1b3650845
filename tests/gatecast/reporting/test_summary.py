"""What the table and the lines below it say."""

import re

import pytest

from gatecast.reporting.summary import cells, next_step, remarks, speed, stage_table
from gatecast.result import Candidate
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
    assert "0% of the confident answers changed on generated inputs." in last
    assert last.endswith("Its accuracy is unmeasured: give real samples with --data.")


def test_candidates_that_fail_for_one_cause_share_a_line(project, monkeypatch):
    time_models_at(monkeypatch, lambda model: 10)
    onnx_dense(project.folder / "net.onnx")
    build = passed(project.run("model: net.onnx\ntargets: [{best: {among: [onnx]}}]"))
    losers = [Candidate(target=name, status="error", cause="convert: no way") for name in "ab"]
    lines = remarks(build.model_copy(update={"candidates": (*build.candidates[:1], *losers)}))
    assert lines[0] == "a, b are out at convert: no way"


def test_a_row_says_at_which_size_it_was_timed(project, monkeypatch):
    time_models_at(monkeypatch, lambda model: 10)
    onnx_classifier(project.folder / "net.onnx", batch="batch")
    build = passed(project.run("model: net.onnx\ntargets: [onnx]\ngate: {dims: {batch: 3}}"))
    assert cells(build.stages[-1])[1] == "10 ms at batch 3"
    rows, timed = stage_table(build.stages)
    assert (rows[-1][1], timed) == ("10 ms", "Timed at batch 3.")
    other = build.stages[-1].timings[0].model_copy(update={"dims": {"batch": 8}})
    rows, timed = stage_table(
        [*build.stages, build.stages[-1].model_copy(update={"timings": [other]})]
    )
    assert (rows[-2][1], rows[-1][1], timed) == ("10 ms at batch 3", "10 ms at batch 8", None)


def test_two_causes_get_a_line_each_and_the_next_step_does_not_contradict_itself(
    project, monkeypatch
):
    time_models_at(monkeypatch, lambda model: 20 if model.quantized else 10)
    onnx_dense(project.folder / "net.onnx")
    project.samples("samples.npy", 24, 256)
    gate = "data: {calibration: samples.npy}\ngate: {repair: false, tolerance: 0.0001}"
    result = project.run(f"model: net.onnx\ntargets: [onnx-dynamic]\n{gate}")
    (build,) = result.builds
    starts = [line.partition(":")[0] for line in remarks(build)]
    assert starts[1:4] == ["onnx-dynamic", "  too slow", "  outputs differ"]
    assert re.findall(r">(too slow|outputs differ): ", result.report.read_text())[:2] == [
        "too slow",
        "outputs differ",
    ]
    command = ["run", "--set", "targets.onnx-dynamic.gate.repair=no", "--set", "gate.repair=no"]
    pasted = "run --set gate.repair=no --set targets.onnx-dynamic.gate.repair=true"
    assert next_step(build, command).endswith(pasted)


def test_a_row_that_fails_with_equal_outputs_says_why(project):
    config = "targets: [onnx]\ngate: {latency: off, max_size_mb: 0.001, reproducer: off}"
    (build,) = project.run(classifier_project(project, "onnx") + config).builds
    assert cells(build.decisive)[-1] == "fail: too large"
