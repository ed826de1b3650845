"""`released/` holds a version and a history that gatecast 0.1.0 wrote. They must keep opening."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from gatecast.publishing.versions import Versions
from gatecast.reporting import history
from gatecast.storage.addresses import volume_at
from gatecast.system.home import home
from tests.support.models import onnx_classifier
from tests.support.project import passed

RELEASED = Path(__file__).with_name("released")


def test_a_released_version_is_compared_with_and_rolled_back_to(project):
    manifest = json.loads((RELEASED / "manifest.json").read_text())
    versions, old = Versions(volume_at(project.out), "model/onnx"), manifest["version"]
    folder = project.out / versions.place(old)
    shutil.copytree(RELEASED, folder, ignore=shutil.ignore_patterns("*.sql"))
    (project.out / versions.folder / "latest").symlink_to(f"versions/{old}")
    assert manifest["format_version"] == 1 and versions.manifest(versions.usable(old)) == manifest

    onnx_classifier(project.folder / "tiny.onnx", side=4, width=2, seed=1)
    build = passed(project.run("model: tiny.onnx\ntargets: [onnx]\ngate: {latency: off}"))
    (comparison,) = build.comparisons
    assert (comparison.facts["version"], comparison.facts["first_difference"]) == (old, "load")
    assert manifest.keys() <= versions.manifest(build.version).keys()
    versions.roll_back(old)
    assert build.artifact.read_bytes() == (RELEASED / "model.onnx").read_bytes()


def test_a_released_history_is_read_whole():
    with closing(sqlite3.connect(home() / "history.sqlite")) as database:
        database.executescript((RELEASED / "history.sql").read_text())
        stored = [json.loads(text) for (text,) in database.execute("SELECT entry FROM runs")]
    read = [entry.model_dump(mode="json", exclude_unset=True) for entry in history.read()]
    assert len(stored) == 2 and read == stored[::-1]
