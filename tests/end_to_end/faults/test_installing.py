"""A toolchain of one tiny package, from an index of the test's own that can stall or refuse."""

import io
import os
import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from gatecast.system.home import home
from tests.end_to_end.faults.processes import eventually, start
from tests.gatecast.orchestration.site import has_ended

PLUGIN = """
    from pathlib import Path

    from gatecast_stages.stage import Lock

    DECLARATIONS = (Lock("tiny", file=Path(__file__).with_name("tiny.txt")),)
"""
WHEEL = "pebble-1.0-py3-none-any.whl"


def wheel():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in {
            "pebble.py": "",
            "pebble-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: pebble\nVersion: 1.0\n",
            "pebble-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
            "pebble-1.0.dist-info/RECORD": "",
        }.items():
            archive.writestr(name, text)
    return content.getvalue()


class Index(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_error(405)

    def do_GET(self):
        if self.server.refuses:
            return self.send_error(401)
        download = self.path.endswith(".whl")
        body = wheel() if download else f'<a href="/{WHEEL}">{WHEEL}</a>'.encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if download and not self.server.mended.is_set():
            self.wfile.write(body[:50])
            self.server.stalled.set()
            self.server.mended.wait()
        else:
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def index(project, monkeypatch):
    project.write("site/tiny/__init__.py", PLUGIN)
    project.write("site/tiny/tiny.txt", "pebble==1.0\n")
    project.write("site/tiny-1.dist-info/METADATA", "Name: tiny\nVersion: 1\n")
    project.write("site/tiny-1.dist-info/entry_points.txt", "[gatecast.plugins]\ntiny = tiny\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        server.refuses, server.stalled, server.mended = False, threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in [name for name in os.environ if name.startswith("UV_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PYTHONPATH", str(project.folder / "site"), prepend=os.pathsep)
        for name, value in {
            "GATECAST_HOME": project.folder / "home",
            "NO_PROXY": "127.0.0.1",
            "UV_NO_CONFIG": 1,
            "UV_HTTP_TIMEOUT": 900,
            "UV_CACHE_DIR": project.folder / "cache",
            "UV_DEFAULT_INDEX": f"http://me:open-sesame@127.0.0.1:{server.server_port}/simple",
            "UV_OVERRIDE": project.write("another-project.txt", "pebble==2.0"),
        }.items():
            monkeypatch.setenv(name, str(value))
        yield server
        server.mended.set()
        server.shutdown()


def test_an_install_that_is_refused_or_killed_is_made_again(project, index):
    index.refuses = True
    done = project.cli("toolchains", "install", "tiny")
    assert done.returncode == 1 and done.stderr.startswith("uv could not set up")
    assert "sesame" not in done.stdout + done.stderr

    index.refuses = False
    install = start(project, "toolchains", "install", "tiny")
    eventually(lambda: index.stalled.is_set() or install.poll() is not None)
    (uv,) = psutil.Process(install.pid).children()
    install.kill()
    install.communicate()
    if not psutil.LINUX:  # There, the next install waits for this one.
        index.mended.set()
    eventually(lambda: has_ended(uv.pid), seconds=60)
    assert ["tiny", "absent"] in map(str.split, project.cli("toolchains").stdout.splitlines())

    index.mended.set()
    both = [start(project, "toolchains", "install", "tiny") for _ in range(2)]
    printed = "".join(one.communicate()[0] for one in both)
    assert [one.returncode for one in both] == [0, 0] and printed.count("Installing") == 1
    (python,) = home().glob("toolchains/tiny-*/bin/python")
    subprocess.run([python, "-c", "import pebble"], check=True)
