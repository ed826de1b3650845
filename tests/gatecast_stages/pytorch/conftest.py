"""PyTorch takes seconds to import, so these tests share one set of workers, and so one folder."""

import shutil
import subprocess
from pathlib import Path

import pytest

from gatecast.monitor import Monitor
from gatecast.workers import workspace
from gatecast.workers.toolchains import Toolchain
from gatecast.workers.worker import Workers
from tests.support.project import Project

HERE = Path(__file__).parent


class LastingWorkers(Workers):
    def close(self):
        """A run's end leaves them for the next."""


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    folder, toolchain = tmp_path_factory.mktemp("made"), Toolchain("torch")
    toolchain.install(print)
    shutil.copy(HERE / "nets.py", folder)
    subprocess.run([toolchain.python, "-B", HERE / "make_files.py"], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def lasting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    workers = LastingWorkers(folder, tmp_path_factory.mktemp("logs"), Monitor())
    yield folder, workers
    Workers.close(workers)


@pytest.fixture
def project(made, lasting, monkeypatch):
    """With every file that `make_files.py` saves."""
    folder, workers = lasting
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.copytree(made, folder, dirs_exist_ok=True)

    def workers_for(where, *rest):
        return workers if where == folder else Workers(where, *rest)

    monkeypatch.setattr(workspace, "Workers", workers_for)
    monkeypatch.chdir(folder)
    return Project(folder)
