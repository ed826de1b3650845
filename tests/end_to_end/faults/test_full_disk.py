"""A disk without room is an error that says so. It is never a verdict, and nothing cut is kept."""

import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gatecast.system.home import home
from tests.support.models import onnx_classifier
from tests.support.project import passed

CONFIG = "model: tiny.onnx\ngate: {latency: off}\nstages: [python: {call: 'step.py:edit'}]"
STEP = """
    import contextlib
    import os

    def edit(source, destination):
        if os.path.exists("fill"):
            with contextlib.suppress(OSError), open(destination.with_name("ballast"), "wb", 0) as f:
                while True:
                    f.write(bytes(4096))
        # As native code does that never looks at its stream's state.
        with contextlib.suppress(OSError), open(destination, "wb", 0) as file:
            file.write(source.read_bytes())
"""


@pytest.fixture
def published(project):
    project.write("step.py", STEP)
    onnx_classifier(project.folder / "tiny.onnx")
    path = passed(project.run(CONFIG)).artifact
    onnx_classifier(project.folder / "tiny.onnx", seed=1)
    return path, path.read_bytes()


def failure(done):
    assert done.returncode == 1 and "Traceback" not in done.stderr, done
    (build,) = json.loads(done.stdout)["builds"]
    return build["stopped_at"], build["stages"][-1]["cause"]


def run_in(project, *prefix, **options):
    command = [*prefix, sys.executable, "-m", "gatecast", "run", "model.yaml", "--json"]
    return subprocess.run(command, cwd=project.folder, capture_output=True, text=True, **options)


def test_a_limit_on_files_stops_the_stage_or_the_publishing_that_meets_it(project, published):
    def limited():
        limit = (20_000, 20_000)
        return run_in(project, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))

    path, good = published
    stage, cause = failure(limited())
    assert stage == "load" and "File too large" in cause
    project.out.rename(elsewhere := project.folder / "elsewhere")
    passed(project.run())
    shutil.rmtree(project.out)
    elsewhere.rename(project.out)
    stage, cause = failure(limited())
    assert stage == "publish" and "File too large" in cause
    assert path.read_bytes() == good
    assert len(list(path.parents[1].glob("versions/*"))) == 1
    assert all(stage.cached for stage in passed(project.run()).stages)
    assert path.read_bytes() != good


def test_a_model_that_a_full_disk_cut_short_is_not_kept(project, published, tmp_path_factory):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("a small disk needs a mount namespace")
    small = tmp_path_factory.mktemp("small")
    script = f"""
        mount -t tmpfs -o size=4m small {small} || exit 77
        ln -s {home() / "toolchains"} {small}
        export GATECAST_HOME={small}
        touch fill; "$@"; status=$?
        cp artifacts/model/custom/latest/model.onnx meanwhile.onnx
        rm fill; "$@" > again.json
        exit $status
    """
    done = run_in(project, "unshare", "-Urm", "sh", "-c", script, "sh")
    if done.returncode == 77:
        pytest.skip("a small disk cannot be mounted here")
    stage, cause = failure(done)
    assert stage == "python" and "is full" in cause
    assert (project.folder / "meanwhile.onnx").read_bytes() == published[1]
    again = json.loads((project.folder / "again.json").read_text())
    assert again["status"] == "passed"
    assert Path(again["builds"][0]["artifact"]).read_bytes() != published[1]
