"""One `gatecast serve`, with the real Prefect server that it starts, for all of these."""

import json
import os
import signal
import sqlite3
import sys
import threading
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from gatecast.orchestration.deployments import TAG
from gatecast.orchestration.recovery import SILENCE
from tests.conftest import isolate
from tests.gatecast.orchestration.site import Site, background, has_ended, serving, wait_for
from tests.support.models import onnx_classifier
from tests.support.project import Project

START = "model: ../tiny.onnx\ngate: {latency: off}\n"
STEPS = """
    import os, shutil, time
    from pathlib import Path
    import onnx

    def negate(source, destination):
        model = onnx.load(source)
        for weight in model.graph.initializer:
            array = -onnx.numpy_helper.to_array(weight)
            weight.CopyFrom(onnx.numpy_helper.from_array(array, weight.name))
        onnx.save(model, destination)

    def stall(source, destination):
        if Path("hold").exists():
            Path("pid.partial").write_text(str(os.getpid()))
            Path("pid.partial").rename("pid")
            time.sleep(600)
        shutil.copy(source, destination)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("site"))
    onnx_classifier(project.folder / "tiny.onnx")
    project.write("configs/steps.py", STEPS)
    schedule = 'schedule: {cron: "0 2 29 2 *", timezone: Europe/Berlin}'
    project.write("configs/good.yaml", f"{START}targets: [onnx, onnx-dynamic]\n{schedule}")
    wrong = "stages: [optimize, {python: {call: 'steps.py:negate', id: my-step}}]"
    project.write("configs/wrong.yaml", f"{START}{wrong}\nnotify: [custom-webhook/team]")
    project.write("configs/broken.yaml", "model: [")
    project.write("extra/steps.py", STEPS)
    project.write("extra/stalls.yaml", f"{START}stages: [{{python: {{call: 'steps.py:stall'}}}}]")
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, tmp_path_factory.mktemp("machine"))
        patch.setenv("PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS", "5")
        with serving(project, "configs", "extra/stalls.yaml") as site:
            yield site


@pytest.fixture
def heard(site):
    """What the notification block custom-webhook/team sends."""
    messages = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        kind = site.get("/block_types/slug/custom-webhook")["id"]
        schemas = site.post(
            "/block_schemas/filter", block_schemas={"block_type_id": {"any_": [kind]}}
        )
        url = f"http://127.0.0.1:{hook.server_port}"
        data = {"name": "team", "url": url, "json_data": {"text": "{{body}}"}}
        ids = {"block_type_id": kind, "block_schema_id": schemas[0]["id"]}
        block = site.post("/block_documents/", name="team", data=data, **ids)
        yield messages
        site.http.delete(f"/block_documents/{block['id']}").raise_for_status()
        hook.shutdown()


@pytest.fixture
def stalled(site):
    """A run in the middle of a stage, and the process of that stage."""
    return site.stall("convert/stalls", site.project.folder / "extra", no_cache=True)


def test_prefect_deployment_run_builds_the_model(site):
    done = site.prefect("deployment", "run", "convert/good", "-p", 'targets=["onnx"]', "--watch")
    assert done.returncode == 0, done.stdout + done.stderr
    assert (site.project.out / "good/onnx/latest/model.onnx").is_file()
    assert not (site.project.out / "good/onnx-dynamic").exists()
    id = site.runs("convert/good")[0]["id"]
    expected = {"load", "onnx: optimize", "onnx: optimize gate", "onnx: verify gate"}
    wait_for(lambda: expected <= {task["name"] for task in site.of_run("task_runs", id)})
    (table,) = site.of_run("artifacts", id)
    assert [row["stage"] for row in json.loads(table["data"])] == ["optimize", "verify"]


def test_a_folder_builds_every_model_and_a_rejection_reaches_people(site, heard):
    whole = site.finished(site.start("nightly-all/configs"))
    assert whole["state_type"] == "FAILED"
    assert whole["state"]["message"].startswith("1 of 2 models passed\nwrong: ")
    assert (site.project.out / "good/onnx-dynamic/latest/model.onnx").is_file()
    (run,) = site.runs("nightly/wrong")
    assert (run["state_type"], run["run_count"]) == ("FAILED", 1)
    assert "rejected at my-step" in run["state"]["message"]
    assert not (site.project.out / "wrong/custom").exists()
    assert ["rejected at my-step" in message["text"] for message in heard] == [True]

    def failed_tasks():
        return [
            t["name"] for t in site.of_run("task_runs", run["id"]) if t["state_type"] == "FAILED"
        ]

    assert wait_for(failed_tasks) == ["custom: my-step gate"]
    wanted = {"event": {"name": ["gatecast.build.rejected"]}}
    events = wait_for(lambda: site.post("/events/filter", filter=wanted)["events"])
    assert events[0]["payload"]["stopped_at"] == "my-step"
    assert "broken.yaml:1" in (site.project.folder / "serve.log").read_text()


def test_a_config_that_broke_since_it_was_served_reaches_people(site, heard):
    config = site.project.folder / "configs/wrong.yaml"
    text = config.read_text()
    config.write_text("model: [")
    try:
        assert site.finished(site.start("convert/wrong"))["state_type"] == "FAILED"
    finally:
        config.write_text(text)
    assert ["wrong.yaml:1" in message["text"] for message in heard] == [True]


def test_a_run_that_dies_before_it_begins_reaches_people(site, heard):
    serve = psutil.Process(site.serve.pid)
    before = set(serve.children())
    id = site.start("convert/wrong")
    # It needs over a second to begin.
    wait_for(lambda: set(serve.children()) - before, every=0.02).pop().kill()
    assert "died before the build began" in wait_for(lambda: heard, seconds=90)[0]["text"]
    assert site.get(f"/flow_runs/{id}")["state_type"] == "CRASHED"


def test_parameters_choose_only_among_what_is_served(site):
    create = f"/deployments/{site.deployment('convert/good')['id']}/create_flow_run"
    assert site.http.post(create, json={"parameters": {"max_ratio": "1\nmodel: x"}}).is_error
    run = site.finished(site.start("convert/good", targets=["../wrong.yaml"]))
    assert 'has no target "../wrong.yaml"' in run["state"]["message"]
    known = site.deployment("convert/good")["parameter_openapi_schema"]["properties"]
    assert set(known) == {"targets", "max_ratio", "max_drop", "no_cache"}


def test_the_server_refuses_other_origins(site):
    own = site.url.removesuffix("/api")
    assert site.http.post("/flows/filter", headers={"Origin": own}).status_code == 200
    for headers in ({"Origin": "http://a.test"}, {"Origin": "null"}, {"Host": "a.test"}):
        assert site.http.post("/flows/filter", headers=headers).status_code == 403
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws{site.url[4:]}/events/in", origin="http://a.test", proxy=None)
    ours = {child.pid for child in psutil.Process().children(recursive=True)}
    sockets = (s for s in psutil.net_connections() if s.pid in ours)  # A child may end meanwhile.
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_gatecast_run_reports_to_a_configured_server(site):
    done = site.shell(sys.executable, "-m", "gatecast", "run", "configs/wrong.yaml", "--json")
    assert done.returncode == 3, done.stderr
    assert json.loads(done.stdout)["builds"][0]["stopped_at"] == "my-step"
    assert "Task run" not in done.stderr
    (run,) = site.post("/flow_runs/filter", flow_runs={"name": {"any_": ["wrong"]}})
    assert "rejected at my-step" in run["state"]["message"]


def test_cancelling_ends_the_workers_and_only_then_does_the_next_run_start(site, stalled):
    id, stage = stalled
    worker = stage.parent()
    waiting = site.start("nightly/stalls")
    wait_for(lambda: site.get(f"/flow_runs/{waiting}")["state_type"] == "RUNNING")
    with pytest.raises(AssertionError):
        wait_for(lambda: site.of_run("task_runs", waiting), seconds=4)
    site.post(f"/flow_runs/{id}/set_state", state={"type": "CANCELLING"})
    assert site.finished(id)["state_type"] == "CANCELLED"
    wait_for(lambda: has_ended(stage.pid) and has_ended(worker.pid), seconds=60)
    assert site.finished(waiting)["state_type"] == "COMPLETED"


def test_what_a_dead_run_held_blocks_no_later_one(site):
    """As a restart leaves them: a slot without a lease, and a turn that nobody touches."""
    site.http.delete("/v2/concurrency_limits/gatecast-good")
    site.post("/v2/concurrency_limits/", name="gatecast-good", limit=1, active_slots=1)
    site.post("/variables/", name="gatecast-model-good", value="a dead run")
    file = Path(site.env["GATECAST_HOME"], "prefect", "prefect.db")
    with closing(sqlite3.connect(file, timeout=120)) as database, database:
        database.execute("UPDATE variable SET updated = datetime('now', '-2 minutes')")
    run = site.finished(site.start("convert/good", targets=["onnx"]))
    assert (run["state_type"], run["run_count"]) == ("COMPLETED", 1)
    assert site.post("/variables/filter") == []


def test_a_run_is_retried_though_its_silence_is_reported_again_after_the_retry(site):
    flow = site.post("/flows/", name="unserved")["id"]
    site.post("/deployments/", name="idle", flow_id=flow, tags=[TAG])
    id = site.start("unserved/idle")
    site.post(f"/flow_runs/{id}/set_state", state={"type": "RUNNING"})
    for _ in range(2):
        site.post(f"/flow_runs/{id}/set_state", state={"type": "CRASHED", "message": SILENCE})
        wait_for(lambda: site.get(f"/flow_runs/{id}")["state_name"] == "AwaitingRetry", seconds=60)
    states = sorted(site.get(f"/flow_run_states/?flow_run_id={id}"), key=lambda s: s["timestamp"])
    assert [state["name"] for state in states[2:]] == ["Crashed", "AwaitingRetry"] * 2


def test_a_schedule_fires(site):
    deployment = site.deployment("nightly/good")
    (schedule,) = deployment["schedules"]
    assert schedule["schedule"]["timezone"] == "Europe/Berlin"
    # The same schedule, moved from its far date to a few seconds from now.
    soon = datetime.now(UTC) + timedelta(seconds=20)
    cron = {"cron": f"{soon.minute} {soon.hour} * * * {soon.second}", "timezone": "UTC"}
    path = f"/deployments/{deployment['id']}/schedules/{schedule['id']}"
    site.http.patch(path, json={"schedule": cron}).raise_for_status()

    def fired():
        return [r for r in site.runs("nightly/good") if r["auto_scheduled"] and r["start_time"]]

    assert site.finished(wait_for(fired)[0]["id"])["state_name"] == "Completed"


def test_a_deployment_runs_on_a_process_work_pool(site, tmp_path):
    for name in ("pooled", "quiet"):
        site.project.write(f"pooled/{name}.yaml", f"{START}targets: [onnx]\nschedule: 0 2 29 2 *")
    written = site.project.cli("prefect-yaml", "pooled", "--pool", "builders")
    site.project.write("prefect.yaml", written.stdout)
    site.post("/work_pools/", name="builders", type="process")
    worker = [Site.PREFECT, "worker", "start", "--pool", "builders"]
    env = site.env | {"PREFECT_WORKER_QUERY_SECONDS": "1"}
    with background(worker, tmp_path, tmp_path / "worker.log", env):
        wait_for(lambda: site.get("/work_pools/builders")["base_job_template"])
        done = site.prefect("--no-prompt", "deploy", "--all")
        assert done.returncode == 0, done.stdout + done.stderr
        run = site.finished(site.start("convert/pooled"))
    assert (run["state_type"], run["work_pool_name"]) == ("COMPLETED", "builders"), run["state"]
    assert (site.project.out / "pooled/onnx/latest/model.onnx").is_file()
    assert site.deployment("nightly/pooled")["schedules"][0]["schedule"]["cron"] == "0 2 29 2 *"
    assert site.deployment("nightly-all/pooled")["parameters"] == {"models": ["pooled", "quiet"]}

    site.project.write("pooled/quiet.yaml", f"{START}targets: [onnx]")
    site.project.write("pooled/pooled.yaml", f"{START}name: renamed\ntargets: [onnx]")
    written = site.project.cli("prefect-yaml", "pooled", "--pool", "builders")
    site.project.write("prefect.yaml", written.stdout)
    assert site.prefect("--no-prompt", "deploy", "--all").returncode == 0
    assert site.deployment("nightly/pooled")["schedules"] == []
    assert site.deployment("nightly/quiet")["schedules"] == []
    assert site.deployment("nightly/good")["schedules"]  # From another folder.


@pytest.mark.long
def test_a_run_whose_process_is_killed_runs_again(site, stalled):
    id, stage = stalled
    os.kill(stage.parent().ppid(), signal.SIGKILL)
    run = site.finished(id)
    assert (run["state_type"], run["run_count"]) == ("COMPLETED", 2)


@pytest.mark.long
def test_of_several_missed_runs_only_the_last_builds(site):
    deployment = site.deployment("nightly/stalls")["id"]
    every = {"schedule": {"cron": "* * * * *"}, "active": True}
    site.http.post(f"/deployments/{deployment}/schedules", json=[every]).raise_for_status()
    serve = psutil.Process(site.serve.pid)

    def due():
        now = datetime.now(UTC)
        runs = (run for run in site.runs("nightly/stalls") if run["auto_scheduled"])
        return [run for run in runs if datetime.fromisoformat(run["expected_start_time"]) < now]

    serve.suspend()
    try:
        missed = wait_for(lambda: due()[:2] if len(due()) > 1 else None)
    finally:
        serve.resume()
    assert [site.finished(run["id"])["state_name"] for run in missed] == ["Skipped", "Completed"]


@pytest.mark.long
def test_a_run_outlasts_a_database_that_is_locked_for_over_a_minute(site):
    file = Path(site.env["GATECAST_HOME"], "prefect", "prefect.db")
    id = site.start("convert/good", no_cache=True)
    wait_for(lambda: site.get(f"/flow_runs/{id}")["state_type"] == "RUNNING", every=0.1)
    with closing(sqlite3.connect(file, timeout=120)) as database:
        database.execute("BEGIN IMMEDIATE")
        time.sleep(80)
    run = site.finished(id)
    assert (run["state_type"], run["run_count"]) == ("COMPLETED", 1)
