"""A plain folder as the store that several machines share."""

import os
import shutil

from gatecast.storage import active_runs, pruning
from gatecast.storage.store import Store
from gatecast.storage.volume import LocalVolume
from gatecast.system.home import home
from tests.conftest import isolate
from tests.support.models import onnx_classifier
from tests.support.project import passed, stages

CONFIG = "model: tiny.onnx\ntargets: [onnx]\ngate: {latency: 'off'}"


def test_a_second_machine_builds_from_it_and_a_broken_one_is_named(
    project, monkeypatch, tmp_path_factory
):
    shared = tmp_path_factory.mktemp("shared")
    monkeypatch.setenv("GATECAST_STORE", str(shared))
    onnx_classifier(project.folder / "tiny.onnx")
    passed(project.run(CONFIG))
    isolate(monkeypatch, tmp_path_factory.mktemp("machine"))
    assert stages(passed(project.run()))["optimize"].cached

    shutil.rmtree(shared)
    shared.touch()
    (build,) = project.run(cache=False).builds
    assert build.status == "error" and f"the store at {shared}" in build.message


def test_two_machines_may_add_one_object_at_once(project):
    class Outrun(LocalVolume):
        def upload(self, folder, name):
            super().upload(folder, name)  # The other machine.
            super().upload(folder, name)

    shared = Outrun(project.folder / "shared")
    digest = Store(home() / "store", shared).add(project.write("made/model", "weights").parent)
    assert shared.read(f"objects/{digest}/model") == b"weights"


def test_pruning_spares_an_old_object_that_a_run_has_just_fetched(project):
    shared = LocalVolume(project.folder / "shared")
    digest = Store(project.folder / "other", shared).add(project.write("made/model", "a").parent)
    os.utime(shared.path(f"objects/{digest}"), (0, 0))
    store = Store(home() / "store", shared)
    with active_runs.running("a-run"):
        assert store.holds(digest)
        pruning.prune(days=0, max_bytes=0)
        assert store.folder(digest).is_dir()
