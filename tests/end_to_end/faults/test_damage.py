"""What is damaged in GATECAST_HOME is made again, and is never published."""

import os
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from gatecast.reporting import history
from gatecast.system import hashing
from gatecast.system.home import home
from tests.support.models import onnx_classifier
from tests.support.project import passed

CONFIG = "model: tiny.onnx\ngate: {latency: off}\nstages: [python: {call: 'step.py:edit'}]"
STEP = """
    import onnx

    def edit(source, destination):
        model = onnx.load(source)
        model.doc_string = "edited"
        onnx.save(model, source)
        destination.symlink_to(source)
"""


@pytest.fixture
def good(project):
    project.write("step.py", STEP)
    onnx_classifier(project.folder / "tiny.onnx")
    return passed(project.run(CONFIG)).artifact.read_bytes()


def test_objects_records_timings_and_digests_are_made_again(project, good):
    def with_another_digit(content):
        digits = [place for place, byte in enumerate(content) if byte in b"1234"]
        place = digits[-1] if digits else 0
        return content[:place] + b"5" + content[place + 1 :]

    def noise(content):
        return random.Random(0).randbytes(len(content))

    for damage, patterns in [
        (with_another_digit, ["store/stages/*", "store/measurements/*/*"]),
        (noise, ["store/objects/*/*", "store/measurements/*/*", "digests/*"]),
    ]:
        for path in (path for pattern in patterns for path in list(home().glob(pattern))):
            path.write_bytes(damage(path.read_bytes()))
        shutil.rmtree(project.out)
        build = passed(project.run())
        assert not build.stages[0].cached and not build.stages[0].timing_cached
        assert build.artifact.read_bytes() == good


def test_rot_that_leaves_no_trace_in_a_files_times_is_not_published(project, good, monkeypatch):
    (stored,) = (p for p in home().glob("store/objects/*/model.onnx") if p.read_bytes() == good)
    stat, before = os.stat, stored.stat()
    hashing.digest_path(stored)
    stored.write_bytes(good[:-100] + bytes(100))
    shutil.rmtree(project.out)
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path, **o: before if path == stored else stat(path, **o))
        (build,) = project.run().builds
    assert build.stopped_at == "publish" and "damaged" in build.message
    assert not list(project.out.rglob("*.onnx"))
    assert passed(project.run()).artifact.read_bytes() == good

    with closing(sqlite3.connect(home() / "history.sqlite")) as database, database:
        database.execute("UPDATE runs SET entry = CAST(x'ff7b' AS TEXT) WHERE status = 'error'")
    assert [entry.status for entry in history.read()] == ["passed", "passed"]
