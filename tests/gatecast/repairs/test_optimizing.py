"""An `optimize` that does harm. A function of the user's stands in for its work."""

from dataclasses import replace

import pytest

import gatecast
from tests.support.models import onnx_classifier
from tests.support.project import passed, stages

EDITS = """
    import os, signal
    import onnx

    def negate(source, destination):
        model = onnx.load(source)
        output = model.graph.output[0].name
        model.graph.node[-1].output[0] = "inner"
        model.graph.node.append(onnx.helper.make_node("Neg", ["inner"], [output]))
        onnx.save(model, destination)

    def crash(source, destination):
        raise RuntimeError("no such fusion")

    def killed(source, destination):
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def built_with(project):
    def build(edit, *overrides):
        project.write("edits.py", EDITS)
        chain = f"[python: {{call: 'edits.py:{edit}', id: optimize}}, verify]"
        config = f"model: tiny.onnx\ngate: {{latency: off}}\nstages: {chain}"
        plan = gatecast.load(project.write("model.yaml", config), overrides)
        step, verify = plan.chains[0].steps
        step = replace(step, stage=replace(step.stage, kind="optimize"))
        chains = (replace(plan.chains[0], steps=(step, verify)),)
        return gatecast.run(replace(plan, chains=chains), project.out)

    onnx_classifier(project.folder / "tiny.onnx", width=4)
    return build


@pytest.mark.parametrize(("edit", "cause"), [("negate", "differs by"), ("crash", "no such fusion")])
def test_the_input_is_kept_and_the_harm_is_named(project, built_with, edit, cause):
    build = passed(built_with(edit))
    row = stages(build)["optimize"]
    assert (row.verdict, row.repairs) == ("repaired", ("skip-optimize",))
    assert cause in row.cause and "repairs: [skip-optimize]" in build.advice[0]
    assert build.artifact.read_bytes() == (project.folder / "tiny.onnx").read_bytes()


@pytest.mark.parametrize(
    ("edit", "overrides", "status"),
    [
        ("negate", ["gate.repair=false"], "rejected"),
        ("negate", ["gate.max_ratio=0.5"], "rejected"),
        ("negate", ["gate.max_size_mb=0.0001"], "rejected"),
        ("killed", [], "error"),
    ],
)
def test_no_budget_and_no_kill_is_got_round(built_with, edit, overrides, status):
    (build,) = built_with(edit, *overrides).builds
    assert (build.status, build.stopped_at) == (status, "optimize")


def test_once_pinned_the_stage_does_not_run(project):
    onnx_classifier(project.folder / "tiny.onnx", width=4)
    config = "model: tiny.onnx\ntargets: [onnx]\ngate: {latency: off, repairs: [skip-optimize]}"
    row = stages(passed(project.run(config)))["optimize"]
    assert row.facts["unchanged"] and row.repairs == ("skip-optimize",)
    assert (row.seconds, row.cached) == (0, False)
