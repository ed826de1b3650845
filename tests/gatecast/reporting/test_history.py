import json
import sqlite3

from gatecast.system.home import home
from tests.support.models import onnx_classifier
from tests.support.project import passed

CONFIG = "model: tiny.onnx\ntargets: [onnx]\ngate: {latency: 'off'}"


def test_runs_are_listed_newest_first(project):
    assert project.cli("history", "--json").stdout == "[]\n"
    onnx_classifier(project.folder / "tiny.onnx")
    good = project.run(CONFIG)
    project.run(None, "gate.max_size_mb=0.001")
    project.run(None, "name=other")

    rejected, first = json.loads(project.cli("history", "model", "--json").stdout)
    assert (first["report"], first["builds"][0]["version"]) == (
        str(good.report),
        passed(good).version,
    )
    assert rejected["status"] == "rejected" and rejected["builds"][0]["stopped_at"]
    assert len(project.cli("history").stdout.splitlines()) == 4
    assert "other" in project.cli("history", "--limit", "1").stdout
    assert 'Did you mean "model"?' in project.cli("history", "model.yaml").stdout
    assert "passed" not in project.cli("history", "--failed").stdout
    assert project.cli("history", "' OR 1 --", "--json").stdout == "[]\n"


def test_a_history_that_cannot_be_used_is_named_and_stops_no_build(project):
    onnx_classifier(project.folder / "tiny.onnx")
    path = home() / "history.sqlite"
    sqlite3.connect(path).execute("PRAGMA user_version = 99").connection.close()
    assert "newer gatecast" in project.cli("history").stderr
    path.write_text("not a database " * 100)
    done = project.cli("history")
    assert done.returncode == 1 and done.stderr.startswith(str(path))
    passed(project.run(CONFIG))
