import pytest

from gatecast.system.home import home
from gatecast.workers.web_toolchain import WebToolchain
from gatecast_stages.worker import TOOLCHAINS
from tests.support.programs import program


@pytest.fixture(autouse=True)
def web_runtimes(isolated_home, monkeypatch):
    program("chromium", "chromium-browser", "google-chrome")
    WebToolchain().install(print)
    monkeypatch.setenv(TOOLCHAINS, str((home() / "toolchains").resolve()))
