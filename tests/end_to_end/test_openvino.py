"""The OpenVINO targets, from a config to a package."""

import json
import subprocess

import numpy as np
import pytest

import gatecast
from gatecast.workers.toolchains import Toolchain
from tests.gatecast_stages.openvino.building import needs_bfloat16
from tests.support.models import classifier_project
from tests.support.project import passed, stages

F32, BF16 = ({"INFERENCE_PRECISION_HINT": name} for name in ("f32", "bf16"))
UNTIMED = "gate: {latency: off}\n"


def settings(build):
    return json.loads(build.artifact.with_name("manifest.json").read_text())["model"]["settings"]


def test_the_toolchain_has_no_telemetry():
    (toolchain := Toolchain("openvino")).install(print)
    listing = "import importlib.metadata as m; print(*(d.name for d in m.distributions()))"
    names = subprocess.check_output([toolchain.python, "-I", "-c", listing], text=True).split()
    assert "openvino" in names and not [name for name in names if "telemetry" in name]
    assert "telemetry" not in toolchain.lock_file.read_text()


def test_without_data_a_model_stays_in_float32_and_is_a_source_itself(project):
    classifier_project(project, "litert")
    build = passed(project.run(f"model: tiny.tflite\ntargets: [openvino]\n{UNTIMED}"))
    assert any('{"INFERENCE_PRECISION_HINT": "f32"}' in warning for warning in build.warnings)
    assert build.artifact.name == "model.xml" and build.artifact.with_suffix(".bin").exists()
    assert (
        settings(build) == F32 and stages(build)["verify"].fidelity["outputs"]["y"]["sqnr_db"] > 100
    )
    config = f"model: {build.artifact}\nname: again\ndata: {{calibration: samples.npy}}\n"
    again = passed(project.run(f"{config}targets: [openvino-int8]\n{UNTIMED}"))
    assert stages(again)["quantize"].size_bytes < stages(build)["verify"].size_bytes


@needs_bfloat16
def test_bfloat16_is_packaged_and_compared_as_it_was_measured(project):
    config = classifier_project(project, "onnx", batch="batch")
    target = "targets: [{openvino: {compute: bfloat16, package: {}}}]\n"
    build = passed(project.run(config + target + UNTIMED))
    assert settings(build) == BF16
    usage = build.artifact.with_name("usage.py")
    assert "bf16" in usage.read_text()
    subprocess.run([Toolchain("openvino").python, usage], check=True, cwd=usage.parent)
    arguments = ("--json", "--data", "samples.npy", "--set", "gate.latency=off")
    done = project.cli("compare", "tiny.onnx", build.artifact, *arguments)
    assert done.returncode == 0, done.stderr
    assert 30 < json.loads(done.stdout)["fidelity"]["outputs"]["y"]["sqnr_db"] < 70


@needs_bfloat16
@pytest.mark.long
def test_bfloat16_is_chosen_where_it_is_faster_but_not_on_guessed_pixels(project):
    from PIL import Image

    config = classifier_project(project, "onnx", side=16, width=256)
    build = passed(project.run(f"{config}targets: [openvino]\ngate: {{threads: [1, 2]}}"))
    assert settings(build) == BF16 and stages(build)["precision"].repairs == ("use-bfloat16",)
    (folder := project.folder / "photos").mkdir()
    for number in range(32):
        pixels = np.random.default_rng(number).integers(0, 8 * number + 8, (16, 16, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    config = "model: tiny.onnx\nname: guessed\ndata: {calibration: photos}\ntargets: [openvino]"
    assert settings(passed(project.run(config))) == F32


@pytest.mark.parametrize("option", ["io: uint8", "integer_only: true", "activations: int16"])
def test_an_option_that_openvino_lacks_is_refused(project, option):
    config = classifier_project(project, "onnx")
    with pytest.raises(gatecast.InputError, match=f'OpenVINO models have no "{option}"'):
        project.run(f"{config}targets: [{{openvino-int8: {{{option}}}}}]")
