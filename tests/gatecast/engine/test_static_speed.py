"""A static model that gains size and little speed, and a search whose choice the gate refuses."""

import pytest

from gatecast.gate import judging
from gatecast.gate.report import Timing
from gatecast.measuring import observer
from gatecast.reporting.summary import remarks
from tests.support.clock import time_models_at
from tests.support.models import classifier_project
from tests.support.project import passed, stages


@pytest.mark.parametrize(
    ("ratio", "gate", "status"),
    [(0.95, "", "passed"), (1.05, "", "rejected"), (0.95, ", max_ratio: 0.9", "rejected")],
)
def test_it_is_published_unless_it_is_slower_or_the_config_asks_for_more(
    project, monkeypatch, ratio, gate, status
):
    def time_pair(_, budget, renew):
        figures = {"baseline_ms": 1, "candidate_ms": ratio, "interval": (ratio, ratio), "rounds": 9}
        decision = "pass" if ratio <= budget.max_ratio else "fail"
        return Timing(**figures, ratio=ratio, max_ratio=budget.max_ratio, decision=decision)

    monkeypatch.setattr(observer, "time_pair", time_pair)
    config = f"stages: [calibrate, quantize, verify]\ngate: {{repair: false{gate}}}"
    (build,) = project.run(classifier_project(project, "onnx") + config).builds
    assert build.status == status
    said = "takes 0.95 times as long as float, and has 3" in " ".join(remarks(build))
    assert said == (status == "passed")


@pytest.mark.parametrize("check", ["outputs", "runs"])
def test_the_next_point_of_the_frontier_is_built_where_the_gate_refuses_one(
    project, monkeypatch, check
):
    def refuse_two(_, budget):
        return next(failures, {}) if budget.lossy else {}

    failures = iter([{"outputs": "too far off"}, {check: "the search's choice is refused"}])
    monkeypatch.setattr(judging, "judge_outputs", refuse_two)
    config = "goal: accuracy\nstages: [calibrate, quantize]\ngate: {latency: off}"
    build = passed(project.run(classifier_project(project, "onnx") + config))
    quantize = stages(build)["quantize"]
    assert [one.verdict for one in quantize.attempts] == ["fail", "fail", "pass"]
    assert quantize.attempts[1].repairs == quantize.attempts[2].repairs
    assert not any(one["chosen"] for one in quantize.facts["trade_offs"])
    assert "remedies:" in build.advice[0]


def test_a_slow_model_says_that_the_search_left_layers_in_float(project, monkeypatch):
    time_models_at(monkeypatch, lambda model: 20 if model.quantized else 10)
    gate = "{tolerance: 0.02, repairs: [recover-accuracy], reproducer: off}"
    config = f"goal: accuracy\nstages: [calibrate, quantize]\ngate: {gate}"
    (build,) = project.run(classifier_project(project, "onnx") + config).builds
    assert build.decisive.facts["remedies"]["float_ops"]
    assert "The search left layers in float" in build.decisive.failures["latency"]
