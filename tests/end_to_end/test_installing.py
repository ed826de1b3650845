"""gatecast as a user gets it: outside the checkout, with nothing installed yet."""

import json
import os
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from gatecast.system.platforms import Platform
from gatecast.workers.toolchains import Toolchain
from gatecast_stages.catalog import declared
from gatecast_stages.stage import Lock
from tests.support.manual import ROOT
from tests.support.models import classifier_project

NEWEST = Lock("any").pythons[-1]


def call(*command, folder=ROOT, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=folder, env=inherited | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call(find_uv_bin(), "build", "--wheel", "--python", sys.executable, "--out-dir", folder)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_both_packages_and_no_other(wheel):
    roots = (ROOT / "pipelines", ROOT / "stages")
    files = (str(p.relative_to(root)) for root in roots for p in root.rglob("*") if p.is_file())
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {name for name in files if "__pycache__" not in name and "/." not in name}
    assert {f"gatecast/locks/{lock.name}.txt" for lock in declared(Lock)} <= packed


@pytest.mark.parametrize(
    ("origin", "python"),
    [("wheel", sys.executable), pytest.param("git", NEWEST, marks=pytest.mark.long)],
    ids=["wheel", "git"],
)
def test_an_install_builds_a_model_offline(project, wheel, origin, python):
    venv, home, uv = project.folder / "venv", project.folder / "home", find_uv_bin()
    call(uv, "venv", "--no-project", "--python", python, venv)
    package = wheel if origin == "wheel" else f"git+{ROOT.as_uri()}"
    call(uv, "pip", "install", "--python", venv, package, folder=project.folder)

    def gatecast(*arguments, **variables):
        command = (venv / "bin" / "gatecast", *arguments)
        return call(*command, folder=project.folder, GATECAST_HOME=str(home), **variables)

    classifier_project(project, "onnx")
    job = ("tiny.onnx", "--target", "onnx-int8", "--data", "samples.npy")
    job += ("--set", "gate.latency=warn", "--set", "package.archive=true")
    gatecast("toolchains", "install", *job)
    done = gatecast("run", *job, "--json", UV_OFFLINE="1")
    assert "Installing" not in done.stderr
    result = json.loads(done.stdout)
    assert os.path.isfile(result["report"]) and os.path.isfile(result["builds"][0]["artifact"])
    assert (project.out / "tiny/onnx-int8/latest/README.md").exists()

    rows = [line.split() for line in gatecast("toolchains").stdout.splitlines()]
    (installed,) = (row for row in rows if row[1] == "installed")
    assert installed[0] == "runtimes" and installed[3] in ("MB", "GB")
    gatecast("toolchains", "remove", "runtimes")
    assert not any(path.is_dir() for path in (home / "toolchains").iterdir())


@pytest.mark.parametrize("lock", declared(Lock), ids=lambda lock: lock.name)
def test_a_lock_holds_only_names_and_versions(lock):
    for line in Toolchain(lock.name).lock_file.read_text().splitlines():
        assert "==" in line.partition(";")[0] and "/" not in line


SYSTEMS = [
    pytest.param(Platform("Linux", "x86_64", "2.28"), marks=pytest.mark.long),
    Platform("Linux", "aarch64", "2.35"),
    pytest.param(Platform("Darwin", "arm64", "14.0"), marks=pytest.mark.long),
]
"""Those that docs/install.md names."""


@pytest.mark.parametrize("system", SYSTEMS, ids=str)
@pytest.mark.parametrize("newest", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.parametrize("lock", declared(Lock), ids=lambda lock: lock.name)
def test_a_lock_resolves_to_wheels(lock, newest, system, tmp_path):
    toolchain, python = Toolchain(lock.name), lock.pythons[-newest]
    command = (find_uv_bin(), "pip", "compile", "--only-binary", ":all:")
    where = ("--python-platform", system.wheels, "--python-version", python)
    wanted = [word for word in toolchain.wanted(system, tmp_path) if word != "--requirements"]
    done = call(*command, *where, *wanted, MACOSX_DEPLOYMENT_TARGET=system.release)
    assert "numpy==" in done.stdout
    assert not any(f"{name}==" in done.stdout for name in system.lacking)
