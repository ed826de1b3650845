import os
import time
from pathlib import Path

from gatecast.monitor import Monitor
from gatecast.storage import active_runs, pruning
from gatecast.system.home import home
from tests.support.models import classifier_project
from tests.support.project import Project, passed

CONFIG = "targets: [onnx-int8]\ngate: {latency: 'off', repair: false}"


def age_everything(days):
    then = time.time() - days * 86400
    for item in pruning.items():
        os.utime(item.path, (then, then))


def test_pruning_goes_by_last_use_and_clearing_spares_a_run_in_progress(project):
    class Clearing(Monitor):
        def perform(self, name, work):
            value = work()
            pruning.prune(days=0, max_bytes=0)
            return value

    build = passed(project.run(classifier_project(project, "onnx") + CONFIG))
    age_everything(40)
    passed(project.run())
    assert project.cli("cache", "prune").returncode == 0
    assert all(stage.cached for stage in passed(project.run()).stages)

    age_everything(40)
    passed(project.run(monitor=Clearing()))

    names = ("logs/server.log", "logs/app/today", "store/shop/orders.json", "digests/weekly")
    own = [Project(home()).write(name, "mine") for name in names]
    assert "models" in project.cli("cache").stdout
    assert project.cli("cache", "clear").returncode == 0
    left = {path for part in ("logs", "store") for path in (home() / part).rglob("?*.*")}
    assert pruning.items() == [] and left <= set(own)
    assert all(path.exists() for path in own)
    assert build.artifact.is_file()


def test_the_least_recently_used_go_first_to_meet_a_size():
    items = [pruning.Item("models", Path(str(used)), 10, used) for used in range(5)]
    assert pruning.choose(items, unused_since=0, max_bytes=25) == items[:3]
    assert pruning.choose(items, unused_since=1, max_bytes=50) == items[:1]


def test_toolchains_are_installed_ahead(project):
    project.write("model.yaml", classifier_project(project, "onnx") + CONFIG)
    assert project.cli("toolchains", "install", "model.yaml").returncode == 0
    assert "already installed" in project.cli("toolchains", "install", "runtimes").stdout
    done = project.cli("toolchains", "install", "runtime")
    assert done.returncode == 2 and 'Did you mean "runtimes"' in done.stderr


def test_toolchains_are_listed_and_removed_but_not_during_a_run(project, monkeypatch):
    monkeypatch.setenv("GATECAST_HOME", str(project.folder / "home"))
    outdated = project.write("home/toolchains/torch-0123/lib", "x" * 5000).parent
    assert ["torch-0123", "5.0"] in [
        line.split()[::4] for line in project.cli("toolchains", "list").stdout.splitlines()
    ]
    with active_runs.running("a-run"):
        assert "in progress" in project.cli("toolchains", "remove", "torch").stderr
    (home() / "running" / "a-killed-run").touch()
    assert project.cli("toolchains", "remove", "..").returncode == 2
    assert project.cli("toolchains", "remove", "torch").returncode == 0
    assert not outdated.exists()
