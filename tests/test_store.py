"""A change reruns the stages that it can affect, and no others."""

import os
import shutil

import pytest

from gatecast import digests
from gatecast.home import home
from tests.models import classifier_project, litert_classifier
from tests.project import Project, passed

STEP = """
    import shutil
    import helper

    def edit(source, destination):
        assert open("setting.txt").read()
        shutil.copy(source, destination)
"""
CHAIN = "gate: {latency: off}\nstages: [calibrate, quantize, python: {call: 'step.py:edit'}]"


@pytest.fixture
def built(project):
    project.write("step.py", STEP)
    project.write("helper.py", "VALUE = 1")
    project.write("setting.txt", "one")
    passed(project.run(classifier_project(project, "litert") + CHAIN))
    return project


def rerun(project, *overrides):
    return [stage.id for stage in passed(project.run(None, *overrides)).stages if not stage.cached]


def test_each_change_reruns_what_depends_on_it(built):
    assert rerun(built) == []
    built.write("helper.py", "VALUE = 2")
    assert rerun(built) == ["python"]
    built.write("setting.txt", "two")
    assert rerun(built) == ["python"]
    assert rerun(built, "stages.quantize.ranges=minmax") == ["quantize", "python"]
    built.samples("samples.npy", 24, 16, 16, 3, seed=1)
    assert rerun(built) == ["calibrate", "quantize", "python"]
    litert_classifier(built.folder / "tiny.tflite", seed=1)
    assert rerun(built) == ["calibrate", "quantize", "python"]


def test_touching_or_moving_the_project_reruns_nothing(built, tmp_path_factory):
    for path in built.folder.iterdir():
        os.utime(path)
    assert rerun(built) == []
    copy = Project(tmp_path_factory.mktemp("elsewhere") / "copy")
    shutil.copytree(built.folder, copy.folder, symlinks=True)
    assert rerun(copy) == []
    copy.write("helper.py", "VALUE = 3")
    assert rerun(copy) == ["python"]


def test_a_damaged_entry_is_made_again(built):
    published = built.out / "model" / "custom" / "latest" / "model.tflite"
    good = published.read_bytes()
    for path in (published, *(home() / "store" / "objects").glob("*/model.tflite")):
        if path.read_bytes() == good:
            path.write_bytes(good[:-100] + bytes(100))
    assert rerun(built) == ["quantize"]
    assert published.read_bytes() == good


def test_a_stages_code_digest_follows_its_imports(tmp_path, monkeypatch):
    def digest():
        digests._read_module.cache_clear()
        return digests.digest_code(["plugin.stage:run"])

    package = Project(tmp_path / "plugin")
    package.write("__init__.py", "")
    package.write("stage.py", "def run():\n    from . import used")
    package.write("used.py", "A = 1")
    package.write("unused.py", "A = 1")
    monkeypatch.setattr(digests, "package_roots", lambda: {"plugin": str(tmp_path)})
    first = digest()
    package.write("unused.py", "A = 2")
    assert digest() == first
    package.write("used.py", "A = 2")
    assert digest() != first
