"""`best`, on real builds whose timings are given."""

import json
from dataclasses import replace

import numpy as np
import pytest

import gatecast
from gatecast.engine import contest
from gatecast.measuring import observer
from gatecast.monitor import Monitor
from gatecast.repairs import precision
from gatecast.repairs.repair import editing_step
from gatecast.workflows.run import run_plan
from tests.gatecast_stages.openvino.building import needs_bfloat16
from tests.support.clock import time_models_at
from tests.support.models import infer, onnx_dense
from tests.support.project import passed

BOTH = "among: [onnx, onnx-dynamic]"


@pytest.fixture
def dense(project):
    onnx_dense(project.folder / "dense.onnx")
    project.samples("samples.npy", 24, 256)
    return lambda options: (
        f"model: dense.onnx\ndata: {{calibration: samples.npy}}\ntargets: [best: {{{options}}}]"
    )


def quantized_takes(monkeypatch, ms):
    return time_models_at(monkeypatch, lambda model: ms if model.quantized else 10)


def verdicts(build):
    return {one.target: "winner" if one.chosen else one.status for one in build.candidates}


def test_the_fastest_is_published_with_all_that_were_tried(project, dense, monkeypatch):
    quantized_takes(monkeypatch, 4)
    result = project.run(dense(BOTH))
    build = passed(result)
    assert verdicts(build) == {"onnx-dynamic": "winner", "source": "passed", "onnx": "passed"}
    assert build.candidates[0].ratio == pytest.approx(0.4)
    assert build.artifact == project.out / "model/best/latest/model.onnx"
    assert build.stages[-1].fidelity["data"] == "calibration data"
    manifest = json.loads(build.artifact.with_name("manifest.json").read_text())
    assert (manifest["target"], manifest["winner"]) == ("best", "onnx-dynamic")
    page = result.report.read_text()
    assert "Speed against loss" in page
    assert "2.5x faster" in page


@pytest.mark.parametrize(("ms", "verdict"), [(9.9, "passed"), (11, "dropped"), (20, "rejected")])
def test_the_source_wins_where_nothing_is_clearly_faster(project, dense, monkeypatch, ms, verdict):
    quantized_takes(monkeypatch, ms)
    build = passed(project.run(dense(BOTH)))
    assert verdicts(build) == {"source": "winner", "onnx": "passed", "onnx-dynamic": verdict}
    x = np.ones((1, 256), np.float32)
    np.testing.assert_array_equal(infer(build.artifact, x), infer(project.folder / "dense.onnx", x))


def test_a_fast_but_wrong_model_does_not_win(project, dense, monkeypatch):
    quantized_takes(monkeypatch, 4)
    build = passed(project.run(dense(f"{BOTH}, gate: {{min_cosine: 0.9999999}}")))
    assert verdicts(build) == {"source": "winner", "onnx": "passed", "onnx-dynamic": "rejected"}
    assert "cosine" in build.candidates[-1].cause


@pytest.mark.parametrize(
    ("options", "ms", "winner"),
    [
        ("goal: size", 11, "onnx-dynamic"),
        ("gate: {max_size_mb: 0.1}", 11, "onnx-dynamic"),
        ("goal: accuracy", 4, "source"),
        ("goal: accuracy, gate: {max_latency_ms: 5}", 4, "onnx-dynamic"),
    ],
)
def test_the_goal_and_the_budgets_decide(project, dense, monkeypatch, options, ms, winner):
    quantized_takes(monkeypatch, ms)
    assert passed(project.run(dense(f"{BOTH}, {options}"))).candidates[0].target == winner


def test_nothing_is_published_where_no_entrant_meets_the_budgets(project, dense, monkeypatch):
    quantized_takes(monkeypatch, 4)
    result = project.run(dense(f"{BOTH}, gate: {{max_size_mb: 0.01}}"))
    (build,) = result.builds
    assert (result.exit_status, build.artifact) == (3, None)
    assert build.candidates[0].target == "onnx-dynamic"
    assert set(verdicts(build).values()) == {"rejected"}
    assert "size" in build.message


def test_a_nightly_build_changes_its_winner_only_for_a_clear_gain(project, dense, monkeypatch):
    path, winners = project.write("model.yaml", dense(BOTH)), []
    for ms in (10.4, 9.4, 8.5, 10.4):
        quantized_takes(monkeypatch, ms)
        plan = gatecast.load(path, ["regression.mode=off"])
        result = run_plan(plan, project.out, Monitor(), True, False, nightly=True)
        winners.append(passed(result).candidates[0].target)
    assert winners == ["source", "source", "onnx-dynamic", "onnx-dynamic"]


def nightly(project, config, *overrides):
    plan = gatecast.load(project.write("model.yaml", config), overrides)
    return run_plan(plan, project.out, Monitor(), True, False, nightly=True)


def noisy_for(monkeypatch, is_noisy):
    """Makes the given timings inconclusive for some candidates."""
    given = observer.time_pair

    def time_pair(timers, budget, renew):
        noisy = {"decision": "inconclusive"} if is_noisy(timers[1].__self__.model) else {}
        return given(timers, budget, renew).model_copy(update=noisy)

    monkeypatch.setattr(observer, "time_pair", time_pair)


def test_a_published_winner_yields_neither_to_noise_nor_to_a_regression(
    project, dense, monkeypatch
):
    quantized_takes(monkeypatch, 4)
    passed(nightly(project, dense(BOTH)))
    noisy_for(monkeypatch, lambda model: model.quantized)
    assert (
        nightly(project, dense(BOTH), "retries=0", "regression.mode=off").status == "inconclusive"
    )
    quantized_takes(monkeypatch, 11.4)  # The source is now clearly faster, and four times as large.
    assert passed(nightly(project, dense(BOTH))).candidates[0].target == "onnx-dynamic"
    allowed = nightly(project, dense(BOTH), "regression.max_growth=5")
    assert passed(allowed).candidates[0].target == "source"


def test_noise_in_the_timing_of_the_source_lets_no_slower_model_win(project, dense, monkeypatch):
    quantized_takes(monkeypatch, 11)
    noisy_for(monkeypatch, lambda model: not model.quantized)
    (build,) = project.run(dense(BOTH)).builds
    assert (build.status, build.artifact) == ("inconclusive", None)


def test_a_float_model_is_not_passed_over_for_a_gain_within_noise(project, dense, monkeypatch):
    ms = {("onnx", False): 10, ("openvino", False): 8.6, ("onnx", True): 8.5}
    time_models_at(monkeypatch, lambda model: ms[model.format, model.quantized])
    config = "model: dense.onnx\ntargets: [best: {among: [onnx, onnx-dynamic, openvino]}]"
    assert passed(project.run(config)).candidates[0].target == "openvino"


@needs_bfloat16
def test_float32_competes_where_verify_refuses_bfloat16(project, dense, monkeypatch):
    halving = editing_step(lambda step: step.with_options(compute="bfloat16"))  # Without a timing.
    monkeypatch.setattr(precision, "REPAIRS", (replace(precision.REPAIRS[0], change=halving),))
    ms = {None: 10, "f32": 8, "bf16": 4}
    time_models_at(monkeypatch, lambda model: ms[model.settings.get("INFERENCE_PRECISION_HINT")])
    config = dense("among: [openvino, openvino-int8], max_error: 0.001, goal: accuracy")
    build = passed(project.run(config))
    assert (build.candidates[0].target, build.candidates[0].latency_ms) == ("openvino", 8)
    assert any("verify refused bfloat16" in warning for warning in build.warnings)


def test_what_is_named_and_not_built_gets_a_row_with_the_reason(project, dense, monkeypatch):
    def only_onnx_on_a_board(workspace, format, runtime):
        where = place(workspace, format, runtime)
        return replace(where, setup=replace(where.setup, location=format == "onnx" and "a board"))

    place = contest.place
    monkeypatch.setattr(contest, "place", only_onnx_on_a_board)
    quantized_takes(monkeypatch, 4)
    result = project.run(dense("among: [onnx, onnx-dynamic, genai, openvino], goal: accuracy"))
    build = passed(result)
    causes = {one.target: one.cause for one in build.candidates if one.status == "dropped"}
    assert list(causes) == ["onnx-dynamic", "genai", "openvino"]
    assert "the goal is accuracy" in causes["onnx-dynamic"]
    assert causes["genai"] == "no converter leads from onnx to genai"
    assert "gate.runtime" in causes["openvino"]
    assert f"openvino was left out: {causes['openvino']}" in build.warnings
    assert causes["genai"] in result.report.read_text()


def test_one_target_is_built_under_two_names(project, dense):
    config = "model: dense.onnx\ngate: {latency: off}\ntargets: [onnx, {onnx: {as: board}}]"
    result = project.run(config, "targets.board.gate.threads=2")
    assert [b.artifact.parent.parent.name for b in result.builds] == ["onnx", "board"]


def entrants(project, text):
    return [chain.entrant for chain in gatecast.load(project.write("model.yaml", text)).chains]


def test_entrants_follow_the_formats_the_data_and_the_runtime(project, dense):
    onnx_only = ["source", "onnx", "onnx-dynamic", "onnx-int8"]
    assert entrants(project, dense("among: onnx")) == onnx_only
    assert entrants(project, dense("gate: {runtime: {onnxruntime: '1.18.1'}}")) == onnx_only
    assert entrants(project, dense("among: [onnx-int8, litert-int8]")) == [
        "onnx-int8",
        "litert-int8",
    ]
    assert "onnx-float16" in entrants(project, dense("among: onnx, goal: size"))
    assert {"onnx-int8", "litert-int8"} < set(entrants(project, dense("")))
    assert "onnx-int8" not in entrants(project, "model: dense.onnx\ntargets: [best]")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("among: [onx]", 'unknown format or target "onx".*onnx'),
        ("among: []", "empty"),
        ("io: uint8", 'unknown key "io" for best'),
        ("gate: {latency: off}", "cannot find the fastest"),
        ("as: ../up", "cannot name the folder"),
    ],
)
def test_a_config_that_cannot_work_is_refused(project, dense, options, message):
    with pytest.raises(gatecast.InputError, match=message):
        entrants(project, dense(options))
