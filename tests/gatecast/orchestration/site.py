"""A folder of configs under `gatecast serve`, and ways to look at its Prefect server."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

PATIENCE = 400


def wait_for(condition, seconds=PATIENCE, every=0.5):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {condition}"
        time.sleep(every)
    return value


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_tree(process):
    """As a power cut would: nothing gets to report anything."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        for member in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


@contextmanager
def background(command, folder, log, env=None):
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=env,
            stdout=output,
            stderr=output,
            # A shell's background job ignores Ctrl-C, and its children would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            kill_tree(process)
            process.wait()


class Patient(httpx.HTTPTransport):
    """The server answers 503 while its SQLite file is locked. Prefect's own client retries too."""

    def handle_request(self, request):
        def answer():
            response = httpx.HTTPTransport.handle_request(self, request)
            return response.close() if response.status_code == 503 else response

        return wait_for(answer)


class Site:
    PREFECT = Path(sys.executable).with_name("prefect")

    def __init__(self, project, url, serve):
        self.project, self.url, self.serve = project, url, serve
        self.env = os.environ | {"PREFECT_API_URL": url, "COLUMNS": "500"}
        self.http = httpx.Client(base_url=url, trust_env=False, timeout=120, transport=Patient())

    def shell(self, *command):
        return subprocess.run(
            list(map(str, command)),
            cwd=self.project.folder,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    def prefect(self, *arguments):
        return self.shell(self.PREFECT, *arguments)

    def get(self, path):
        return self.http.get(path).raise_for_status().json()

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()

    def deployment(self, name):
        return self.get(f"/deployments/name/{name}")

    def start(self, name, **parameters):
        path = f"/deployments/{self.deployment(name)['id']}/create_flow_run"
        return self.post(path, parameters=parameters)["id"]

    def runs(self, name):
        wanted = {"id": {"any_": [self.deployment(name)["id"]]}}
        return self.post("/flow_runs/filter", deployments=wanted, sort="EXPECTED_START_TIME_ASC")

    def finished(self, id):
        """A crashed run is not finished, since it is tried again."""

        def final():
            run = self.get(f"/flow_runs/{id}")
            return run if run["state_type"] in ("COMPLETED", "FAILED", "CANCELLED") else None

        return wait_for(final)

    def stall(self, name, folder, **parameters):
        """Starts a run, and gives it with its stage's process once that has stalled."""
        (folder / "pid").unlink(missing_ok=True)
        (folder / "hold").touch()
        id = self.start(name, **parameters)
        wait_for((folder / "pid").exists)
        (folder / "hold").unlink()
        return id, psutil.Process(int((folder / "pid").read_text()))

    def of_run(self, kind, id):
        return self.post(f"/{kind}/filter", flow_runs={"id": {"any_": [id]}})


@contextmanager
def serving(project, *arguments, url=None):
    """Runs `gatecast serve`, with a server of its own unless one is given."""
    log, env = project.folder / "serve.log", url and os.environ | {"PREFECT_API_URL": url}
    command = [sys.executable, "-m", "gatecast", "serve", *arguments]
    with background(
        command if url else [*command, "--port", "0"], project.folder, log, env
    ) as process:
        pattern = r"export PREFECT_API_URL=(\S+)"
        wait_for(lambda: process.poll() is not None or re.search(pattern, log.read_text()))
        assert process.poll() is None, log.read_text()
        started = psutil.Process(process.pid).children()
        yield Site(project, re.search(pattern, log.read_text())[1], process)
    wait_for(lambda: all(has_ended(child.pid) for child in started), seconds=60)
