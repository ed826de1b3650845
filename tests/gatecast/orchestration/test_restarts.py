"""Builds go on after `serve` and its server have been ended in mid-build. These mostly wait."""

import os
import signal
import socket
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psutil
import pytest

from tests.gatecast.orchestration.site import (
    Site,
    background,
    has_ended,
    kill_tree,
    serving,
    wait_for,
)
from tests.gatecast.orchestration.test_serve import START, STEPS
from tests.support.models import onnx_classifier

pytestmark = pytest.mark.long


@pytest.fixture
def configs(project):
    onnx_classifier(project.folder / "tiny.onnx")
    project.write("configs/steps.py", STEPS)
    project.write("configs/big.yaml", f"{START}stages: [{{python: {{call: 'steps.py:stall'}}}}]")
    project.write("other.yaml", f"{START.replace('../', '')}targets: [onnx]")
    return project.folder / "configs"


@pytest.fixture
def url():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"http://127.0.0.1:{free.getsockname()[1]}/api"


@contextmanager
def plain_server(project, url):
    """Runs Prefect's own server with its default settings."""

    def answers():
        with suppress(httpx.HTTPError):
            return httpx.get(f"{url}/health", trust_env=False).is_success

    command = [Site.PREFECT, "server", "start", "--no-ui", "--port", httpx.URL(url).port]
    env = os.environ | {"PREFECT_API_URL": url}
    with background(command, project.folder, project.folder / "server.log", env) as process:
        wait_for(answers)
        yield process


@pytest.mark.parametrize("server", ["ours", "plain"])
def test_after_kill_9_of_serve_and_its_server_the_model_and_its_folder_build_again(
    project, configs, url, server
):
    def start(stack):
        plain = server == "plain" and stack.enter_context(plain_server(project, url))
        return stack.enter_context(serving(project, "configs", url=url)), plain

    with ExitStack() as stack:
        site, plain = start(stack)
        folder, stage = site.stall("nightly-all/configs", configs)
        children = psutil.Process(site.serve.pid).children()
        ours = [child for child in children if "gatecast.orchestration.server" in child.cmdline()]
        site.serve.kill()
        kill_tree(plain or ours[0])
        wait_for(lambda: has_ended(stage.pid), seconds=60)
    restarted = time.monotonic()
    with ExitStack() as stack:
        site, _ = start(stack)
        (killed,) = site.runs("nightly/big")
        assert site.finished(site.start("convert/big"))["state_type"] == "COMPLETED"
        print(f"The next run took {(seconds := time.monotonic() - restarted):.0f} s")
        assert seconds < 180
        for id in (killed["id"], folder):
            assert site.finished(id)["state_type"] == "COMPLETED"
            print(f"A killed run took {time.monotonic() - restarted:.0f} s")
        assert site.finished(site.start("nightly-all/configs"))["state_type"] == "COMPLETED"


def test_waiting_runs_leave_room_for_other_models_and_sigterm_ends_everything(project, configs):
    with serving(project, "configs", "other.yaml", "--limit", 2) as site:
        holder, _ = site.stall("convert/big", configs)
        waiting = site.start("nightly/big")
        wait_for(lambda: site.get(f"/flow_runs/{waiting}")["state_type"] == "RUNNING")
        assert site.finished(site.start("convert/other"))["state_type"] == "COMPLETED"

        def postponed():
            states = site.get(f"/flow_run_states/?flow_run_id={waiting}")
            assert {"CRASHED", "FAILED", "COMPLETED"}.isdisjoint(state["type"] for state in states)
            return [state["message"] for state in states if state["name"] == "AwaitingRetry"]

        wait_for(lambda: len(postponed()) > 3, every=2)  # Past the lease, and past three starts.
        assert holder in postponed()[0]
        site.post(f"/flow_runs/{holder}/set_state", state={"type": "CANCELLING"})
        assert site.finished(waiting)["state_type"] == "COMPLETED"
        site.stall("convert/big", configs, no_cache=True)
        serve = psutil.Process(site.serve.pid)
        everything = [serve, *serve.children(recursive=True)]
        for process in everything:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        wait_for(lambda: all(has_ended(process.pid) for process in everything), seconds=40)


def test_after_ctrl_c_in_mid_build_the_model_builds_again(project, configs):
    with serving(project, "configs") as site:
        _, stage = site.stall("convert/big", configs)
        serve = psutil.Process(site.serve.pid)
        # A terminal signals its foreground group, which the server and the workers have left.
        for process in (serve, *serve.children(recursive=True)):
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                if os.getpgid(process.pid) == os.getpgid(0):
                    process.send_signal(signal.SIGINT)
        site.serve.wait(60)
        wait_for(lambda: has_ended(stage.pid), seconds=60)
    restarted = time.monotonic()
    with serving(project, "configs") as site:
        assert site.finished(site.start("convert/big"))["state_type"] == "COMPLETED"
        assert time.monotonic() - restarted < 180
