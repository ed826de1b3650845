"""The gate's checks and evidence inside a build."""

import subprocess

import numpy as np
import pytest

from gatecast.measuring.reproducer import _requirements
from gatecast.workers.toolchains import Toolchain
from tests.support.faulty_models import hard_swishes, litert_model, onnx_model, powers_of_one
from tests.support.models import classifier_project
from tests.support.project import passed, stages


def test_ops_outside_the_delegate_are_named_and_tried_in_float(project):
    litert_model(project.folder / "net.tflite", hard_swishes)
    project.samples("samples.npy", 8, 32, 32, 16)
    config = """
        model: net.tflite
        data: {calibration: samples.npy}
        stages: [calibrate, quantize]
        gate: {repair: false, outputs: off, max_ratio: 1.5}
    """
    (build,) = project.run(config).builds
    assert (build.status, build.stopped_at) == ("rejected", "quantize")
    stage = build.decisive
    assert "3 HARD_SWISH ops run outside XNNPACK and split the graph into 4 parts" in stage.cause
    (trial,) = stage.diagnosis.counterfactuals
    assert trial.change == "with HARD_SWISH left in float"
    assert float(trial.finding.rpartition(" ")[2]) < stage.ratio
    assert (stage.diagnosis.reproducer / "before" / "model.tflite").is_file()
    assert project.run().builds[0].decisive.diagnosis == stage.diagnosis


def test_a_slowdown_that_only_a_free_batch_has_is_shown_to_be_so(project):
    onnx_model(project.folder / "net.onnx", batch="batch")
    onnx_model(project.folder / "slow.onnx", powers_of_one, batch="batch")
    step = """
        import shutil, onnx

        def edit(source, destination):
            model = onnx.load(source)
            if model.graph.input[0].type.tensor_type.shape.dim[0].dim_param:
                return shutil.copy("slow.onnx", destination)
            model.graph.node[0].name = "renamed"
            onnx.save(model, destination)
    """
    project.write("step.py", step)
    config = "model: net.onnx\nstages: [python: {call: 'step.py:edit'}]\ngate: {max_ratio: 2}"
    stage = project.run(config).builds[0].decisive
    assert [timing.dims for timing in stage.timings] == [{"batch": 1}, {"batch": 4}]
    (trial,) = stage.diagnosis.counterfactuals
    assert trial.cured
    assert trial.finding.startswith("with batch fixed at 1, the slowdown goes away")


def test_a_stage_that_breaks_leaves_its_input(project):
    onnx_model(project.folder / "net.onnx")
    project.write("step.py", "import os\n\ndef edit(source, destination):\n    os.abort()")
    stage = (
        project.run("model: net.onnx\nstages: [python: {call: 'step.py:edit'}]").builds[0].decisive
    )
    assert stage.verdict == "error"
    assert "SIGABRT" in (stage.diagnosis.reproducer / "README.md").read_text()
    assert not (stage.diagnosis.reproducer / "after").exists()


def test_a_reproducer_holds_no_path_of_the_user_s(project):
    onnx_model(project.folder / "net.onnx")
    step = project.folder / "step.py"
    step.write_text("def edit(source, _):\n    raise ValueError(f'{source} {__file__}')")
    config = f"model: net.onnx\nstages: [python: {{call: '{step}:edit'}}]"
    stage = project.run(config).builds[0].decisive
    assert str(step) in stage.cause
    for name in ("README.md", "case.json"):
        text = (stage.diagnosis.reproducer / name).read_text()
        assert ".../step.py" in text
        assert str(project.folder) not in text
        assert str(stage.diagnosis.reproducer.parents[1]) not in text


def rerun(build, toolchain):
    script = build.decisive.diagnosis.reproducer / "rerun_stage.py"
    assert "gatecast" not in script.read_text()
    (toolchain := Toolchain(toolchain)).install(print)
    return subprocess.check_output([toolchain.python, "-E", script], text=True)


@pytest.mark.parametrize("mode", ["static", "dynamic"])
@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_a_reproducer_runs_the_quantizer_again_if_it_is_another_project_s(project, format, mode):
    steps = f"[{'calibrate, ' * (mode == 'static')}quantize: {{mode: {mode}}}]"
    gate = "{latency: off, repair: false, max_size_mb: 0.0001}"
    config = f"{classifier_project(project, format)}stages: {steps}\ngate: {gate}"
    (build,) = project.run(config).builds
    if format == "onnx" or mode == "static":
        folder = build.decisive.diagnosis.reproducer
        assert "rerun_stage" not in (folder / "README.md").read_text()
        assert not (folder / "rerun_stage.py").exists()
        return
    assert "The tool ran" in rerun(build, "runtimes")
    (model,) = (build.decisive.diagnosis.reproducer / "rerun").iterdir()
    assert model.stat().st_size > 1000


@pytest.mark.long
@pytest.mark.parametrize(
    ("format", "route", "toolchain"),
    [
        ("onnx", ["saved-model"], "onnx-tf"),
        ("onnx", ["saved-model", "litert"], "tensorflow"),
        ("onnx", ["saved-model", "onnx"], "tensorflow"),
        ("litert", ["onnx"], "tensorflow"),
    ],
)
def test_a_reproducer_runs_the_converter_again(project, format, route, toolchain):
    steps = [f"convert: {{to: {to}}}" for to in route[:-1]]
    steps.append(f"convert: {{to: {route[-1]}, gate: {{max_size_mb: 0.0001}}}}")
    gate = "{latency: off, repair: false}"
    config = f"{classifier_project(project, format)}stages: [{', '.join(steps)}]\ngate: {gate}"
    assert "The tool ran" in rerun(project.run(config).builds[0], toolchain)


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_a_flow_s_size_budget_binds_the_final_model_alone(project, format):
    start = f"{classifier_project(project, format)}targets: [{format}-int8]\n"
    build = passed(project.run(start + "gate: {latency: off, max_size_mb: 0.03}"))
    assert stages(build)["optimize"].size_bytes > 30_000 > stages(build)["verify"].size_bytes
    (build,) = project.run(None, "gate.max_size_mb=0.001").builds
    assert build.decisive.failed_checks == ("size",)
    assert build.stopped_at != "optimize"


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_quantization_error_is_followed_layer_by_layer(project, format):
    config = f"{classifier_project(project, format)}stages: [calibrate, quantize]\n"
    gate = "gate: {latency: off, repair: false, min_cosine: 1, min_agreement: 1}"
    # Inputs far outside most samples' range, which the mean of the extremes clips.
    samples = project.samples(
        "samples.npy", 24, *{"onnx": (3, 16, 16), "litert": (16, 16, 3)}[format]
    )
    samples[::4] *= 200
    np.save(project.folder / "samples.npy", samples)
    stage = project.run(config + gate).builds[0].decisive
    assert stage.failed_checks == ("outputs",)
    errors = stage.diagnosis.layer_errors
    assert max(errors, key=lambda error: error.lost_db).type in ("Conv", "CONV_2D")
    trial = stage.diagnosis.counterfactuals[0]
    assert "left in float" in trial.finding
    assert ("Most is lost in" if trial.error_removed >= 0.5 else "Many layers add") in stage.cause


def test_a_reproducer_s_requirements_hold_no_address():
    own = ("layers[all] @ https://token@host.invalid/layers.whl", "libs/ours", "six==1.16")
    lines = _requirements([Toolchain("runtimes", own)]).splitlines()
    assert {"layers", "six==1.16"} <= set(lines)
    assert not any("/" in line for line in lines)
