"""The builder takes seconds to import, so these tests share one set of workers and one folder."""

import shutil
import subprocess
from pathlib import Path

import pytest

from gatecast.workers.toolchains import Toolchain
from tests.gatecast_stages.pytorch.conftest import lasting, project

__all__ = ["lasting", "project"]

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    folder, toolchain = tmp_path_factory.mktemp("made"), Toolchain("genai")
    toolchain.install(print)
    shutil.copy(ROOT / "LICENSE", folder / "prose.txt")
    shutil.copytree(ROOT / "configs/data/speech", folder / "speech")
    script = Path(__file__).with_name("make_models.py")
    subprocess.run([toolchain.python, "-B", script, "prose.txt"], cwd=folder, check=True)
    return folder
