"""What needs no server."""

import asyncio
import inspect
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gatecast
from gatecast.config.schedule import Schedule
from gatecast.orchestration import api_is_configured
from gatecast.orchestration.deployments import deployments_of
from gatecast.orchestration.served import discover, locate
from tests.support.models import onnx_classifier

URL = "http://127.0.0.1:1/api"
CONFIG = "model: tiny.onnx\ntargets: [onnx]\ngate: {latency: 'off'}\n"


@pytest.fixture
def config(project):
    onnx_classifier(project.folder / "tiny.onnx")
    return project.write("model.yaml", CONFIG)


PROFILES = f'[profiles.team]\nPREFECT_API_URL = "{URL}"\n[profiles.alone]'


@pytest.mark.parametrize(
    ("file", "text", "variables"),
    [
        ("profiles.toml", f'active = "team"\n{PROFILES}', {}),
        ("profiles.toml", f'active = "alone"\n{PROFILES}', {"PREFECT_PROFILE": "team"}),
        ("moved.toml", f'active = "team"\n{PROFILES}', {"PREFECT_PROFILES_PATH": "moved.toml"}),
        ("prefect.toml", f'api.url = "{URL}"', {}),
        ("pyproject.toml", f'[tool.prefect]\napi.url = "{URL}"', {}),
        (".env", f"OURS={URL}\nexport prefect_api_url=${{OURS}}  # the team's", {}),
    ],
)
def test_an_api_is_found_where_prefect_finds_it(project, monkeypatch, file, text, variables):
    from prefect.settings import Settings

    monkeypatch.chdir(project.folder)
    for name, value in {"PREFECT_HOME": str(project.folder), **variables}.items():
        monkeypatch.setenv(name, value)
    # Prefect reads its settings once in a process. This has it read them at each question.
    monkeypatch.setattr("prefect.settings.get_current_settings", Settings)
    assert not api_is_configured()
    project.write(file, text)
    assert api_is_configured()


@pytest.mark.parametrize(
    ("file", "text"),
    [("pyproject.toml", "tool = 1"), ("profiles.toml", "active = []\n[profiles]")],
)
def test_a_file_of_settings_with_an_odd_shape_names_no_api(project, monkeypatch, file, text):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("PREFECT_HOME", str(project.folder))
    project.write(file, text)
    assert not api_is_configured()


def test_the_entry_points_that_deployments_have_stored_are_kept():
    """As the first release wrote them, with the arguments that they are given."""
    from prefect import Flow
    from prefect.utilities.importtools import import_object

    budgets = ["targets", "max_ratio", "max_drop"]
    stored = {
        "flows.convert": [*budgets, "no_cache"],
        "flows.nightly": budgets,
        "flows.nightly_all": ["models"],
        "recovery.install": [],
        "retiring.unschedule": ["origins", "scheduled"],
        "served.enter": ["directory"],
    }
    for path, arguments in stored.items():
        entry = import_object(f"gatecast.orchestration.{path}")
        assert isinstance(entry, Flow) == path.startswith("flows.")
        inspect.signature(entry).bind(**dict.fromkeys(arguments))


def test_a_stored_deployment_s_variables_still_name_its_config(monkeypatch):
    monkeypatch.setenv("GATECAST_SERVED_CONFIGS", '{"small": "configs/small.yaml"}')
    monkeypatch.setenv("GATECAST_SERVED_OUT", "artifacts")
    assert locate("small") == (Path("configs/small.yaml"), "artifacts")


def test_without_an_api_prefect_is_not_imported(project, config, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(project.folder))
    project.write("profiles.toml", f'active = "alone"\n{PROFILES}')
    project.write("pyproject.toml", "[project]\nurl = 'x'\n[tool.prefect]\nlogging.level = 'INFO'")
    config.write_text(f"{CONFIG}schedule: 0 2 * * *")
    command = [sys.executable, "-X", "importtime", "-m", "gatecast", "run", config]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "gatecast.workflows.run" in imported
    assert not imported & {"prefect", "fsspec", "numpy"}


def test_a_server_that_is_down_stops_no_build_and_a_taken_port_is_named(
    project, config, monkeypatch
):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{port}/api")
        done = project.cli("run", config)
        assert done.returncode == 0 and "not reported" in done.stderr
        done = project.cli("serve", config, "--port", port)
        assert done.returncode == 2 and "--port" in done.stderr


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("nightly", "is no cron line"),
        ("0 25 * * *", "out of range"),
        ("0 2 * * 5L", "L5"),
        ("0 2 31 2 *", "is no cron line"),
        ("{cron: 0 2 * * *, timezone: localtime}", "unknown time zone"),
        ("{cron: 0 2 * * *, timezone: Mars/Olympus}", "unknown time zone"),
        ("{cron: 0 2 * * *, timezon: UTC}", 'Did you mean "timezone"'),
    ],
)
def test_a_bad_schedule_is_named_with_its_line(project, config, schedule, message):
    config.write_text(f"{CONFIG}schedule: {schedule}")
    with pytest.raises(gatecast.InputError, match=f"model.yaml:4: .*{message}"):
        gatecast.load(config)


FIELDS = "* */2 */0 5 0 7 31 32 1-5 5-1 1,15 1-5/2 L LW 5L L5 15W 1#2 1#9 ? R H mon feb sat-sun é"


@settings(max_examples=300)
@given(st.dictionaries(st.integers(0, 4), st.sampled_from(FIELDS.split()), max_size=2))
def test_a_cron_line_passes_just_if_prefect_can_run_it(changes):
    from prefect.server.schemas.schedules import CronSchedule

    line = " ".join(changes.get(place, field) for place, field in enumerate("02***"))
    try:
        asyncio.run(CronSchedule(cron=line).get_dates(1))
    except ValueError:
        with pytest.raises(ValueError, match="is no cron line"):
            Schedule(cron=line)
    else:
        assert Schedule(cron=line).cron == line


def test_a_line_that_prefect_refuses_leaves_the_other_configs_served(project, config):
    project.write("other.yaml", f"{CONFIG}schedule: 0 2 * * 5L")
    warnings = []
    assert [one.name for one in discover([project.folder], warnings.append)] == ["model"]
    assert "other.yaml:4" in warnings[0]


def test_two_configs_cannot_share_a_name(project, config):
    project.write("other.yaml", f"{CONFIG}name: model")
    done = project.cli("serve", ".")
    assert done.returncode == 2 and 'both named "model"' in done.stderr


def test_the_runs_of_folders_never_take_every_slot(project, config):
    from gatecast.orchestration.serving import slots

    folders = [project.folder / name for name in "abc"]
    for folder in folders:
        project.write(f"{folder.name}/{folder.name}.yaml", CONFIG.replace("tiny", "../tiny"))
    assert slots(deployments_of(discover(folders, print), None, "here"), None) == 5
    done = project.cli("serve", *folders, "--limit", 3, "--port", 0)
    assert done.returncode == 2 and "at least 4" in done.stderr


def test_an_address_with_a_password_is_refused_and_not_shown(project, config):
    out = ("--out", "memory://key:se/cret@bucket/models")
    for command in (("run",), ("prefect-yaml", "--pool", "builders")):
        done = project.cli(*command, config, *out)
        assert done.returncode == 2 and "cret" not in done.stdout + done.stderr


@pytest.mark.parametrize("checked", [False, True])
def test_a_server_that_refuses_us_stops_no_build_and_its_password_is_not_shown(
    project, config, monkeypatch, checked
):
    class Refusing(BaseHTTPRequestHandler):
        """As a real one does, it lets anyone ask for its health."""

        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            check = {"/api/flows/filter": b"[]", "/api/admin/version": b'"3.99.0"'}
            body = {"/api/health": b"true", **(check if checked else {})}.get(self.path, b"{}")
            self.send_response(401 if body == b"{}" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:sesame@127.0.0.1:{server.server_port}/api"
        monkeypatch.setenv("PREFECT_API_URL", url)
        done = project.cli("run", config)
        server.shutdown()
    assert done.returncode == 0 and "401" in done.stderr, done.stderr
    assert "Traceback" not in done.stderr and "sesame" not in done.stderr
