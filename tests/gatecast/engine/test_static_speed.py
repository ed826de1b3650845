"""A static model that gains size and little speed."""

import pytest

from gatecast.gate.report import Timing
from gatecast.measuring import observer
from gatecast.reporting.summary import remarks
from tests.support.models import classifier_project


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
