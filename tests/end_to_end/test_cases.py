"""The configs of `configs/cases`, on narrower models. Catches are far over their budgets."""

import json
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import gatecast
from benchmarks import cases
from gatecast.monitor import Monitor
from gatecast.workers.toolchains import Toolchain
from tests.conftest import isolate
from tests.support.models import infer
from tests.support.project import passed, stages

UNTIMED = "gate.latency=off"


class Clone:
    def __init__(self, folder):
        self.configs, self.demo = folder / "configs" / "cases", folder / ".demo" / "cases"
        shutil.copytree(cases.CONFIGS, self.configs)

    def prepare(self, *names):
        cases.output_of(sys.executable, self.configs / "prepare.py", "--small", *names)
        return self

    def run(self, name, *overrides, **options):
        config, out = self.configs / f"{name}.yaml", self.configs / "artifacts"
        return gatecast.run(config, out, overrides=("gate.reproducer=off", *overrides), **options)

    def catch(self, name, *overrides):
        (build,) = self.run(name, cases.CATCH, *overrides).builds
        assert build.status == "rejected", build.message
        return build


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, folder := tmp_path_factory.mktemp("clone"))
        return Clone(folder).prepare("reidentification", "calibration", "text-lines")


def model_of(build):
    return json.loads(build.artifact.with_name("manifest.json").read_text())["model"]


def test_elu_is_rewritten_and_the_interface_is_kept(clone):
    build = passed(clone.run("reidentification", UNTIMED, "gate.min_cosine=0.97"))
    assert "vectorise-elu" in stages(build)
    assert "Elu" not in model_of(build)["ops"]
    assert cases.interface(build) == "uint8[batch, 128, 64, 3] to float32[batch, 128]"
    crops = np.stack([Image.open(path) for path in sorted((clone.demo / "crops").iterdir())[:5]])
    (embeddings,) = infer(build.artifact, crops)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=0.1)


@pytest.mark.long
def test_elu_is_named(project):
    """At full width. Narrow convolutions gain so little from int8 that they take the blame."""
    clone = Clone(project.folder)
    cases.output_of(sys.executable, clone.configs / "prepare.py", "reidentification")
    budgets = ("targets=[onnx-int8: {quantize: {gate: {latency: enforce}}}]", "gate.max_ratio=0.4")
    build = clone.catch("reidentification", UNTIMED, "gate.outputs=off", *budgets)
    assert (build.stopped_at, build.decisive.diagnosis.suspect) == ("quantize", "Elu")
    assert "13 Elu ops run in float" in build.message


def test_a_list_file_calibrates_a_model_of_integers(clone):
    class Counting(Monitor):
        def progress(self, done, total):
            seen.append((done, total))

    seen, count = [], len((clone.demo / "frames.txt").read_text().splitlines())
    build = passed(clone.run("calibration", UNTIMED, "gate.repair=false", monitor=Counting()))
    assert stages(build)["calibrate"].facts["samples"] == count == 146
    assert {(0, count), (count, count)} <= set(seen)
    assert cases.dtypes(build.artifact) == {"uint8", "int8", "int32"}
    assert cases.interface(build) == "uint8[1, 120, 160, 1] to uint8[1, 10]"


def test_without_the_delegate_the_reshape_is_cleared(clone):
    budget = "convert.gate.max_ratio=0.2"
    build = clone.catch("text-lines", "gate.runtime.delegate=false", budget)
    diagnosis = build.decisive.diagnosis
    assert build.stopped_at == "convert"
    assert diagnosis.suspect in ("CONV_2D", "FULLY_CONNECTED")
    both = {pair.after.type: pair for pair in diagnosis.op_types if pair.before and pair.after}
    assert both["RESHAPE"].after.ms < 0.1 * both["CONV_2D"].after.ms


def test_the_fake_quant_copy_keeps_its_ranges(clone):
    build = passed(clone.run("text-lines-fake-quant", UNTIMED))
    assert cases.kept_ranges(build.artifact, clone.demo) == (11, 11)


@pytest.mark.long
def test_text_lines_become_int8(clone):
    build = passed(clone.run("text-lines", UNTIMED))
    assert "int8" in cases.dtypes(build.artifact)
    assert cases.interface(build) == "float32[1, 48, 480, 1] to float32[120, 1, 1500]"


@pytest.mark.long
def test_pt2e_leaves_xnnpack_and_the_mediapipe_build_does_not(project):
    clone = Clone(project.folder).prepare("efficientnet")
    net = """
        from audio_models import B0, efficientnet
        from picture_models import Wrapped

        def small():
            return Wrapped(efficientnet(B0[:2], channels=3, classes=1000))
    """
    project.write("configs/cases/net.py", net)
    small = ("model=python:net.py:small", "inputs.x.shape=[1, 64, 64, 3]", "gate.outputs=off")
    slow, fast = clone.run("efficientnet", *small, UNTIMED, cases.CATCH).builds
    outside = [stages(build)["quantize"].execution.outside for build in (slow, fast)]
    # The normalisation at the end has ops that XNNPACK does not take either.
    convolutions = [{op: n for op, n in ops.items() if "CONV" in op} for ops in outside]
    assert convolutions == [{"DEPTHWISE_CONV_2D": 3}, {}]
    assert cases.interface(fast) == "uint8[1, 64, 64, 3] to uint8[1, 1000]"


@pytest.mark.long
def test_a_free_batch_stalls_essentia_until_it_is_repaired(project):
    clone = Clone(project.folder).prepare("dynamic-batch")
    build = clone.catch("dynamic-batch")
    assert (build.stopped_at, build.decisive.failed_checks) == ("convert", ("cold_start",))
    assert [trial.cured for trial in build.decisive.diagnosis.counterfactuals] == [True]
    published = passed(clone.run("dynamic-batch", "gate={latency: off}")).artifact.parent
    for batch in (1, 32):
        call = cases.peer(
            sys.executable, "essentia_predict", clone.demo / "essentia", published, batch
        )
        assert (call["rows"], call["spread"] > 0) == (batch, True)
    shown = cases.output_of(Toolchain("tensorflow").python, published / "usage.py")
    assert shown.startswith("output (1, 400)")


@pytest.mark.long
def test_the_split_of_a_depthwise_conv1d_is_named_and_undone(project):
    clone = Clone(project.folder)
    small = "import audio_models\n\ndef small():\n    return audio_models.separable(depth=1)"
    project.write("configs/cases/net.py", small)
    build = clone.catch("depthwise-conv1d", "model=python:net.py:small")
    assert build.stopped_at == "convert"
    assert "193 Conv2D ops run in place of 1" in build.message
    build = passed(clone.run("depthwise-conv1d", "model=python:net.py:small", UNTIMED))
    kinds = model_of(build)["kinds"]
    assert kinds["conv"] + kinds.get("depthwise", 0) == 2
