"""Each test has a store of its own. Toolchains are shared with the user's, and built once."""

import os
import sys
import tempfile

import absl.logging
import pytest
from hypothesis import settings

from gatecast.system import telemetry
from gatecast.system.home import home
from tests.support.project import Project

os.environ.update(telemetry.OFF)
os.environ.pop("PREFECT_API_URL", None)
# Prefect closes all log handlers on import, and absl's would close the stream that pytest captures.
absl.logging.get_absl_handler().python_handler.stream = sys.__stderr__
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

TOOLCHAINS = home() / "toolchains"


def isolate(patch, folder):
    """Point gatecast at an empty home and at a machine lock of its own."""
    TOOLCHAINS.mkdir(parents=True, exist_ok=True)
    (folder / "home").mkdir()
    (folder / "home" / "toolchains").symlink_to(TOOLCHAINS)
    patch.setenv("GATECAST_HOME", str(folder / "home"))
    patch.setenv("PREFECT_HOME", str(folder / "prefect"))
    patch.setenv("TMPDIR", str(folder))
    patch.setattr(tempfile, "tempdir", str(folder))


@pytest.fixture(autouse=True)
def isolated_home(monkeypatch, tmp_path_factory):
    isolate(monkeypatch, tmp_path_factory.mktemp("machine"))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
