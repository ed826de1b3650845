"""A run without a config, and the flags that go with one."""

import json

import pytest

import gatecast
from gatecast import InputError
from tests.support.models import OnnxBuilder, classifier_project
from tests.support.project import passed, stages


@pytest.fixture(autouse=True)
def in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    classifier_project(project, "onnx")


def test_a_model_is_built_without_a_config(project):
    flags = ("--target", "onnx-int8", "--data", "samples.npy", "--set", "gate.latency=off")
    done = project.cli("run", "tiny.onnx", *flags, "--json")
    assert done.returncode == 0, done.stderr
    (build,) = json.loads(done.stdout)["builds"]
    assert build["artifact"] == str(project.out / "tiny/onnx-int8/latest/model.onnx")
    assert done.stderr.isascii() and "\x1b" not in done.stderr

    result = gatecast.run(
        "tiny.onnx", targets=["onnx-int8"], data="samples.npy", overrides=["gate.latency=off"]
    )
    assert stages(passed(result))["calibrate"].facts["samples"] == 24
    assert stages(passed(result))["quantize"].cached

    refused = project.cli("run", "tiny.onnx", *flags, "--set", "gate.max_size_mb=0.001")
    assert refused.returncode == 3 and "onnx-int8.gate.max_size_mb=" in refused.stdout
    assert refused.stdout.isascii() and " \n" not in refused.stdout


@pytest.mark.parametrize("data", ["samples.npy", "python:feed.py:samples"])
def test_flags_for_a_config_are_relative_to_the_working_directory(project, data):
    project.write("feed.py", "def samples(): ...")
    text = "model: ../../tiny.onnx\ndata: {calibration: gone}\ntargets: [onnx, onnx-int8]"
    project.write("deep/er/c.yaml", text)
    (project.folder / "link").symlink_to("deep/er")
    plan = gatecast.load("link/c.yaml", targets=["onnx-int8"], data=data, evaluation="samples.npy")
    assert [chain.target for chain in plan.chains] == ["onnx-int8"]
    assert "../../" in plan.project.config.data.calibration
    assert plan.calibration and plan.evaluation


def test_a_config_may_have_any_name(project):
    for name in ("model.conf", "model", "model.onnx.yaml", "a:b.yml"):
        project.write(name, "name: own\nmodel: tiny.onnx\ntargets: [onnx, litert]")
        assert gatecast.load(name, targets=["onnx"]).project.config.name == "own"


def test_a_python_file_is_not_read_as_a_config(project):
    project.write("net.py", "def build(): ...")
    with pytest.raises(InputError, match=r"as python:net\.py:FUNCTION"):
        gatecast.load("net.py", targets=["onnx"])


def test_targets_may_be_joined_by_commas():
    plan = gatecast.load("tiny.onnx", targets=["onnx, litert", "onnx"])
    assert [chain.target for chain in plan.chains] == ["onnx", "litert"]


def test_a_chain_can_be_set_for_a_bare_model():
    assert gatecast.load("tiny.onnx", ["stages=[optimize]"]).chains[0].target == "custom"


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("tiny.onnx", {}, "Say what to build from it with --target: best, "),
        ("tiny.onnx", {"targets": ["onnx-int9"]}, '--target onnx-int9: .*mean "onnx-int8"'),
        ("tiny.onnx", {"targets": ["onnx-int8"]}, "--target onnx-int8: .*needs samples"),
        ("tiny.onnx", {"targets": ["onnx"], "data": "no"}, '--data: "no" does not exist$'),
        ("tiny.onnx", {"targets": ["onnx"], "data": ""}, '--data: "" does not exist$'),
        ("tiny.onnx", {"targets": ["onnx"], "evaluation": "python:a.py:f"}, "--evaluation: "),
        ("gone.onnx", {"targets": ["onnx"]}, "gone.onnx does not exist$"),
        ("gone", {"targets": ["onnx"]}, "gone does not exist. For a hub's model, write timm:"),
        ("samples.npy", {"targets": ["onnx"]}, "^MODEL: samples.npy is no kind of model"),
        (".", {"targets": ["onnx"]}, "is no model.* such as tiny.onnx"),
        ("net.py:build", {"targets": ["onnx"]}, "as python:net.py:build$"),
        ("https://example.invalid/a.onnx", {"targets": ["onnx"]}, "Download it"),
        ("tim:resnet18", {"targets": ["onnx"]}, 'Did you mean "timm:"'),
    ],
)
def test_a_mistake_names_its_flag(model, options, message):
    with pytest.raises(InputError, match=message):
        gatecast.load(model, **options)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("timm:resnet18.a1_in1k@main", "resnet18.a1_in1k"),
        ("hf:owner/Tiny-Model", "Tiny-Model"),
        ("python:nets/net (2).py:build", "net-2"),
        ("tiny.onnx", "tiny"),
        ("timm:..", "model"),
        ("timm:" + "x" * 300, "x" * 100),
    ],
)
def test_a_model_names_its_folder(project, model, name):
    project.write("nets/net (2).py", "def build(): ...")
    assert gatecast.load(model, targets=["onnx"]).project.config.name == name


def test_init_asks_for_what_a_model_file_does_not_say(project):
    assert "#   image: NAME" in project.cli("init", "tiny.onnx").stdout
    net = OnnxBuilder(1, 8)
    net.input.name = "input_ids"
    net.save(project.folder / "text.onnx", net.op("Relu", net.input), 1, 8)
    printed = project.cli("init", "text.onnx").stdout
    assert "#   processor: hf:" in printed and "# - onnx-dynamic" in printed
    offered = project.write("text.yaml", printed.replace("# - best", "- best"))
    assert list(gatecast.load(offered).targets) == ["onnx", "best"]
