"""Two models whose default names are the same."""

import shutil

import pytest

import gatecast
from gatecast.publishing.naming import claimed_name
from gatecast.storage.addresses import volume_at
from tests.support.models import onnx_dense
from tests.support.project import passed

QUICK = ["gate.latency=off"]


@pytest.fixture
def name_of(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    for seed, folder in enumerate(("a", "b", "c/b")):
        (project.folder / folder).mkdir(parents=True)
        onnx_dense(project.folder / folder / "model.onnx", seed)

    def claim(model, *overrides):
        plan = gatecast.load(model, overrides, ["onnx"])
        return claimed_name(plan.project, volume_at(project.out))

    return claim


def test_each_keeps_its_own_latest(project, name_of):
    def build(model):
        return passed(gatecast.run(model, project.out, targets=["onnx"], overrides=QUICK)).artifact

    first = build("a/model.onnx")
    published = first.read_bytes()
    second = build("b/model.onnx")
    assert (first.parts[-4], second.parts[-4]) == ("model", "b-model")
    assert first.read_bytes() == published != second.read_bytes()


def test_names_stay_as_they_were_given_out(name_of):
    models = ["a/model.onnx", "b/model.onnx", "c/b/model.onnx"]
    names = ["model", "b-model", "b-model-2"]
    assert [*map(name_of, models), *map(name_of, models[::-1])] == [*names, *names[::-1]]


def test_two_functions_of_one_file_and_two_hubs_differ(project, name_of):
    project.write("net.py", "def small(): ...\ndef large(): ...\n")
    assert [name_of(f"python:net.py:{f}") for f in ("small", "large")] == ["net", "net-large"]
    hubs = ["hf:one/bert", "hf:two/bert", "hf:one/bert@v2"]
    assert [*map(name_of, hubs)] == ["bert", "hf-two-bert", "bert"]


def test_a_name_that_the_user_wrote_is_kept(name_of):
    assert [name_of(f"{f}/model.onnx", "name=model") for f in "ab"] == ["model", "model"]


def test_a_config_keeps_its_name_when_its_model_changes(project, name_of):
    assert name_of("a/model.onnx") == "model"
    for folder in "ab":
        project.write("model.yaml", f"model: {folder}/model.onnx\ntargets: [onnx]")
        assert name_of("model.yaml") == "model"


def test_a_model_that_was_moved_keeps_its_name(project, name_of):
    assert name_of("a/model.onnx") == "model"
    shutil.move(project.folder / "a", project.folder / "moved")
    assert name_of("moved/model.onnx") == "model"
