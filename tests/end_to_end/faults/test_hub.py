"""The hub's real client, in its toolchain, against a hub of the test's own."""

import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import gatecast_stages
from gatecast.system import telemetry
from gatecast.workers.toolchains import Toolchain

COMMIT = "1" * 40
CONTENT = b"weights " * 1000
CLIENT = f"""
import sys, time, types
from gatecast_stages.errors import GatecastError
from gatecast_stages.pytorch import hub

time.sleep = lambda seconds: None  # Between the client's retries.
hub.report_note = lambda text: print(text, end=" ")
for line in sys.stdin:
    action, repo, name = line.split()
    job = types.SimpleNamespace(options=types.SimpleNamespace(refresh=action == "refresh"))
    job.reads = set()
    try:
        if action == "optional":
            print(hub.optional(repo, "{COMMIT}", name))
        else:
            print(hub.fetch(job, repo, "", [name]).stat().st_size)
    except GatecastError as error:
        print(type(error).__name__, error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked += 1
        status, code = self.server.answer
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", "2" * 64)
        self.send_header("Content-Length", str(len(CONTENT) if status == 200 else 0))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        if self.server.answer == (200, ""):
            self.wfile.write(CONTENT)

    def log_message(self, *_):
        pass


def test_each_way_that_a_download_fails_is_told_apart(tmp_path):
    (toolchain := Toolchain("torch")).install(print)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            **telemetry.OFF,
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(tmp_path),
            "HF_HOME": str(tmp_path / "hub"),
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        }
        (tmp_path / "gatecast_stages").symlink_to(Path(gatecast_stages.__file__).parent)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [toolchain.python, "-u", "-c", CLIENT]
        with subprocess.Popen(command, env=environment, **pipes) as client:

            def ask(request, status, code=""):
                server.answer, server.asked = (status, code), 0
                print(request, file=client.stdin, flush=True)
                return client.stdout.readline().strip()

            broken, size = "StageError could not download a/b", str(len(CONTENT))
            assert ask("fetch a/b w", 200, "cut short").startswith(broken)
            assert ask("fetch a/b w", 503).startswith(broken)
            assert ask("fetch a/b w", 403, "GatedRepo").startswith("InputError a/b is gated")
            assert ask("fetch a/b w", 404, "RepoNotFound").startswith("InputError the hub has no")
            assert ask("fetch a/b w", 200) == size
            assert ask("fetch a/b w", 503) == size and not server.asked
            assert ask("refresh a/b w", 503).endswith(f"The earlier download is used {size}")
            assert ask("optional a/b modules.json", 503).startswith(broken)
            assert ask("optional a/b modules.json", 404, "EntryNotFound") == "None"
            assert ask("optional a/b mirrored.json", 404) == "None"
            assert ask("optional a/b mirrored.json", 503) == "None" and not server.asked
        server.shutdown()
