import os
import time
from pathlib import Path

import pytest

from gatecast import InputError
from gatecast.monitor import Monitor
from gatecast.storage import active_runs, pruning
from gatecast.system.home import home
from tests.support.models import classifier_project, onnx_classifier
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


def test_runs_keep_the_cache_under_its_cap(project, monkeypatch):
    start = classifier_project(project, "onnx")
    first = passed(project.run(f"{start}stages: [verify]\ngate: {{latency: 'off'}}"))
    version = first.artifact.resolve()
    published = version.read_bytes()
    age_everything(1)
    old = {item.path for item in pruning.items()}
    assert {"models", "records", "logs", "digests"} <= {item.part for item in pruning.items()}

    monkeypatch.setenv("GATECAST_CACHE_GB", "1e-9")
    onnx_classifier(project.folder / "tiny.onnx", seed=7)
    passed(project.run())
    left = [item for item in pruning.items() if item.path in old]
    assert all(item.used > time.time() - 3600 for item in left)  # The second run used these too.
    assert not any(item.part in ("models", "logs") for item in left)
    assert version.read_bytes() == published

    monkeypatch.setattr(pruning, "items", lambda: pytest.fail("a cached run listed the cache"))
    assert all(stage.cached for stage in passed(project.run()).stages)


def test_small_additions_add_up_and_another_runs_work_is_spared():
    def add(name):
        path = Project(home()).write(f"store/objects/{name * 32}/model", "x" * 600).parent
        age_everything(1)
        return path

    pruning.keep_under(1000, 0)
    first, second, third = add("a"), add("b"), add("c")
    with active_runs.running("another"):
        for path in (first, second):
            active_runs.stamp(path)
        pruning.keep_under(1000, 30)
        assert third.exists()
        pruning.keep_under(1000, 30)
    assert first.exists() and second.exists() and not third.exists()


@pytest.mark.parametrize("written", ["20GB", "-1", "nan"])
def test_a_cap_that_is_no_size_is_refused(monkeypatch, written):
    monkeypatch.setenv("GATECAST_CACHE_GB", written)
    with pytest.raises(InputError, match="number of gigabytes"):
        pruning.cap_bytes()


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
