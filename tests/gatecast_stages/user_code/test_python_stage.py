"""A stage of the user's that does harm is the one that is named, wherever it stands."""

import json

import pytest

from tests.support.models import classifier_project
from tests.support.project import passed, stages

EDITS = """
    import shutil

    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    def before_the_output(source, destination, nodes, constants):
        model = onnx.load(source)
        for node in model.graph.node:
            node.output[:] = ["inner" if name == "y" else name for name in node.output]
        model.graph.node.extend(nodes)
        model.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in constants.items())
        onnx.save(model, destination)

    def slower(source, destination):
        nodes = [
            helper.make_node("Mul", ["inner", "ballast"], ["wide"]),
            helper.make_node("Atan", ["wide"], ["waves"]),
            helper.make_node("ReduceMax", ["waves"], ["nothing"], keepdims=0),
            helper.make_node("Add", ["inner", "nothing"], ["y"]),
        ]
        before_the_output(source, destination, nodes, {"ballast": np.zeros((50_000, 1), "f")})

    def different(source, destination):
        nodes = [helper.make_node("Add", ["inner", "shift"], ["y"])]
        before_the_output(source, destination, nodes, {"shift": np.array(0.05, "f")})

    def renamed(source, destination):
        model = onnx.load(source)
        onnx.save(onnx.compose.add_prefix(model, "new_"), destination)

    def harmless(source, destination):
        model = onnx.load(source)
        model.doc_string = "edited"
        onnx.save(model, destination)

    def crashes(source, destination):
        import ctypes
        ctypes.string_at(0)

    def hangs(source, destination):
        import time
        time.sleep(600)

    def writes_rubbish(source, destination):
        destination.write_text("rubbish")
"""
CHAIN = ["optimize", "calibrate", "quantize", "verify"]


def run_with(project, function, place, gate="{max_ratio: 4}"):
    project.write("edits.py", EDITS)
    mine = f"python: {{call: 'edits.py:{function}', id: mine}}"
    chain = ", ".join([*CHAIN[:place], mine, *CHAIN[place:]])
    return project.run(f"{classifier_project(project, 'onnx')}gate: {gate}\nstages: [{chain}]")


@pytest.mark.parametrize("place", range(len(CHAIN) + 1))
@pytest.mark.parametrize(("function", "check"), [("slower", "latency"), ("different", "outputs")])
def test_the_harmful_stage_is_named(project, function, check, place):
    result = run_with(project, function, place)
    (build,) = result.builds
    assert (result.exit_status, build.stopped_at) == (3, "mine")
    assert stages(build)["mine"].failed_checks == (check,)
    assert build.artifact is None
    assert build.candidate.exists()
    assert not (project.out / "model" / "custom" / "latest").exists()


def test_a_changed_signature_is_rejected(project):
    (build,) = run_with(project, "renamed", 1).builds
    assert stages(build)["mine"].failed_checks == ("signature",)
    assert "(x) and are now (new_x)" in build.message


def test_an_edit_after_calibration_is_calibrated_again(project):
    build = passed(run_with(project, "harmless", 2, "{latency: off, repair: false}"))
    assert list(stages(build))[-4:] == ["mine", "calibrate-2", "quantize", "verify"]


def test_a_rejected_model_never_replaces_a_good_one(project):
    good = passed(run_with(project, "harmless", 4, "{latency: off}")).artifact
    before = good.read_bytes(), json.loads(good.with_name("manifest.json").read_text())
    assert run_with(project, "different", 4, "{latency: off}").status == "rejected"
    assert (good.read_bytes(), json.loads(good.with_name("manifest.json").read_text())) == before


@pytest.mark.parametrize(
    ("function", "cause"),
    [("crashes", "SIGSEGV"), ("hangs", "time limit"), ("writes_rubbish", "cannot be read")],
)
def test_a_run_resumes_at_the_stage_that_broke(project, function, cause):
    project.write("edits.py", EDITS)
    limit = ", gate: {time_limit: 1}" if function == "hangs" else ""
    start = f"{classifier_project(project, 'onnx')}gate: {{latency: off}}\n"
    chain = "stages: [optimize, calibrate, quantize, python: {call: 'edits.py:%s'%s}]"
    broken = project.run(start + chain % (function, limit))
    assert (broken.exit_status, broken.builds[0].stopped_at) == (1, "python")
    assert cause in broken.builds[0].message
    mended = passed(project.run(start + chain % ("harmless", "")))
    assert [stage.id for stage in mended.stages if not stage.cached] == ["python"]
