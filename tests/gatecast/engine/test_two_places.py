"""A source that is timed on this machine, against models that are timed on a device."""

import json
from dataclasses import replace
from itertools import count

import pytest

from gatecast.config.gate_settings import GateSettings
from gatecast.gate.budget import Budget
from gatecast.gate.comparison import Observations, Side
from gatecast.gate.judging import judge
from gatecast.measuring import run_gate
from gatecast.reporting import summary
from gatecast_stages.messages.measurements import Loaded
from tests.support.clock import time_models_at
from tests.support.models import classifier_project, onnx_classifier
from tests.support.project import passed
from tests.support.stages import described


def test_best_goes_by_the_device_alone_and_shows_no_ratio_to_the_source(project, monkeypatch):
    def on_a_board(workspace, format, runtime):
        where = place(workspace, format, runtime)
        location = "a board" if format == "openvino" else None
        return replace(where, setup=replace(where.setup, location=location))

    def milliseconds(model):
        if model.format == "onnx":  # This machine gets ever quicker, which flatters the first.
            return 1000 / 10 ** next(gates)
        return 40 if model.quantized else 100

    place, gates = run_gate.place, count()
    monkeypatch.setattr(run_gate, "place", on_a_board)
    time_models_at(monkeypatch, milliseconds)
    config = "targets: [best: {among: openvino}]\ngate: {repair: false, min_cosine: 0.9}"
    result = project.run(classifier_project(project, "onnx") + config)
    build = passed(result)
    assert [row[:2] for row in summary.ranking(build)] == [
        ("candidate", "latency"),
        ("openvino-int8", "40 ms"),
        ("openvino", "100 ms"),
    ]
    speeds = {stage.id: summary.cells(stage)[2] for stage in build.stages}
    assert (speeds["convert"], speeds["quantize"], speeds["verify"]) == ("", "2.5x faster", "")
    last = summary.remarks(build)[-1]
    assert last.endswith(" A call takes 40 ms.") and "slower" not in last and "faster" not in last
    assert "ratio" not in [row[0] for row in summary.costs_table(build.decisive)]
    manifest = json.loads(build.artifact.with_name("manifest.json").read_text())
    assert not any(one["ratio"] for one in manifest["candidates"])
    assert "budget 2." not in result.report.read_text()


@pytest.mark.parametrize(
    ("one_place", "limit", "decision"),
    [(True, None, "fail"), (False, None, "pass"), (False, 6, "fail")],
)
def test_a_start_on_a_device_is_not_held_to_this_machine_s(tmp_path, one_place, limit, decision):
    model = described(onnx_classifier(tmp_path / "net.onnx"))
    sides = (Side(model, Loaded(runtime="a 1", seconds=s, call_seconds=0.1)) for s in (0.2, 8))
    budget = Budget(settings=GateSettings(max_cold_start_s=limit), latency="enforce", max_ratio=2)
    assert judge(Observations(*sides, same_machine=one_place), budget).decision == decision
