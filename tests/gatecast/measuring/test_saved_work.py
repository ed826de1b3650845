"""What a run avoids doing twice, and that no check is lost by it."""

import pytest

from gatecast.measuring import ahead
from gatecast.measuring.ahead import Ahead
from gatecast.measuring.model_process import Subject
from tests.support.clock import time_every_pair_at
from tests.support.models import OnnxBuilder, classifier_project
from tests.support.project import passed, stages

INT8 = "targets: [onnx-int8]\ngate: {repair: false, min_cosine: 0.5, min_agreement: 0}"


@pytest.fixture
def timed(monkeypatch):
    """The budget of each timing that is taken. Every one finds a ratio of 0.5."""
    return time_every_pair_at(monkeypatch, 0.5)


def chain(project, verify="{}"):
    steps = f"stages: [calibrate, quantize, {{verify: {{gate: {verify}}}}}]\n"
    return classifier_project(project, "onnx") + steps + INT8.partition("\n")[2]


def test_verify_takes_over_a_pass_at_a_tighter_budget_and_the_time_is_accounted_for(project, timed):
    result = project.run(chain(project))
    rows, times = stages(passed(result)), result.times
    assert timed == [1.0]
    assert (rows["verify"].ratio, rows["verify"].timings[0].max_ratio) == (0.5, 1.15)
    assert times.stages > sum(row.seconds for row in rows.values())  # Loading has no row.
    assert 0 < times.gates <= sum(row.gate_seconds for row in rows.values())
    assert min(times.imports, times.overhead) > 0

    again = project.run().times
    assert (again.imports, again.stages, again.gates) == (0, 0, 0)


def test_verify_loads_nothing_again_and_still_holds_its_own_budgets(project, timed, monkeypatch):
    loads, load = [], Subject.load
    monkeypatch.setattr(Subject, "load", lambda *given: loads.append(given) or load(*given))
    monkeypatch.setattr(ahead, "CORES", 1)
    budgets = "{max_cold_start_s: 0.000001, max_size_mb: 0.001}"
    (build,) = project.run(chain(project, budgets)).builds
    assert (len(loads), build.stopped_at) == (2, "verify")
    assert {"cold_start", "size"} <= set(stages(build)["verify"].failed_checks)
    assert stages(build)["verify"].fidelity["samples"] == 12


def test_verify_with_a_tighter_budget_times_again(project, timed):
    (build,) = project.run(chain(project, "{max_ratio: 0.3}")).builds
    assert (timed, build.status, build.stopped_at) == ([1.0, 0.3], "rejected", "verify")


def test_outputs_computed_ahead_are_those_that_the_gate_would_compute(project, timed, monkeypatch):
    config, calls, found = classifier_project(project, "onnx") + INT8, [], []
    work = Ahead._work
    monkeypatch.setattr(Ahead, "_work", lambda *given: calls.append(work(*given)))
    for cores in (1, 2):
        monkeypatch.setattr(ahead, "CORES", cores)
        found.append([row.fidelity for row in passed(project.run(config, cache=False)).stages])
        assert len(calls) == cores - 1
    assert found[0] == found[1]


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize(("min_cosine", "baseline_runs"), [(0.5, 0), (1, 1)])
def test_a_float_baseline_is_run_only_if_the_sources_outputs_are_missed(
    project, timed, monkeypatch, min_cosine, baseline_runs, cores
):
    net = OnnxBuilder(1, 3, 8, 8)
    doubled = net.op("Transpose", net.op("Transpose", net.input))  # For `optimize` to remove.
    net.save(project.folder / "net.onnx", net.conv(doubled, 3, 8), 1, 8, 8, 8)
    project.samples("samples.npy", 24, 3, 8, 8)
    runs, begin = [], Subject.begin_outputs

    def noting(subject, recording):
        runs.append((subject.model.ops.get("Transpose"), subject.model.quantized, recording.limit))
        begin(subject, recording)

    monkeypatch.setattr(Subject, "begin_outputs", noting)
    monkeypatch.setattr(ahead, "CORES", cores)
    config = "model: net.onnx\ndata: {calibration: samples.npy}\n" + INT8
    (build,) = project.run(config, f"gate.min_cosine={min_cosine}").builds
    assert build.stopped_at == ("quantize" if baseline_runs else None)
    assert runs.count((2, False, 100)) == 1
    assert runs.count((None, False, 100)) == baseline_runs
