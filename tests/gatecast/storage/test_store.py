"""A change reruns the stages that it can affect, and no others."""

import json
import os
import random
import shutil

import onnx
import pytest

from gatecast.monitor import Monitor
from gatecast.storage import code_keys
from gatecast.system.hashing import digest_of
from gatecast.system.home import home
from gatecast.workers.toolchains import Toolchain
from tests.support.models import classifier_project, onnx_classifier
from tests.support.project import Project, passed, stages

STEP = """
    import os

    import onnx

    import helper

    def edit(source, destination):
        model = onnx.load(source)
        late = open("late.txt").read() if os.path.exists("late.txt") else ""
        parts = [helper.VALUE, open("setting.txt").read(), os.getenv("STATE_KEY", ""), late]
        model.doc_string = " ".join(parts)
        os.environ.get("HF_TOKEN")
        onnx.save(model, destination)
"""
PLUGIN = """
    import os
    import sys
    from pathlib import Path

    from gatecast_stages.options import Options
    from gatecast_stages.stage import Lock, Stage

    class StampOptions(Options):
        text: str = ""

    def stamp(job):
        import onnx

        from stamps import ink

        model = onnx.load(job.model.path)
        model.doc_string += f" {job.options.text} {ink.VALUE} {os.path.basename(sys.prefix)}"
        onnx.save(model, job.destination)

    DECLARATIONS = (
        Lock("own", file=Path(__file__).with_name("own.txt")),
        Stage("stamp", "onnx", "onnx", "own", f"{__name__}:stamp", StampOptions),
    )
"""
CONFIG = """
    model: tiny.onnx
    data: {calibration: samples.npy}
    gate: {latency: off, outputs: off, repair: false}
    regression: {mode: 'off'}
    stages: [python: {call: 'step.py:edit'}, stamp: {text: %s}, calibrate]
"""
CHAIN = ["python", "stamp", "calibrate"]


class Site:
    """A project and a plugin. Each change gives the words by which the model must then show it."""

    def __init__(self, folder, patch):
        self.project, self.plugin, self.patch = Project(folder / "a"), Project(folder / "b"), patch
        self.runtimes = Toolchain("runtimes")
        self.runtimes.install(print)
        self.words = {}
        installed = self.runtimes.folder.resolve()
        (home() / "toolchains").unlink()
        (home() / "toolchains").mkdir()
        self.runtimes.folder.symlink_to(installed)
        self.project.write("step.py", STEP)
        self.plugin.write("stamps/__init__.py", PLUGIN)
        self.plugin.write("stamps-1.dist-info/METADATA", "Name: stamps\nVersion: 1\n")
        self.plugin.write("stamps-1.dist-info/entry_points.txt", "[gatecast.plugins]\na = stamps")
        patch.setenv("PYTHONPATH", str(self.plugin.folder), prepend=os.pathsep)

    def weights(self, number):
        onnx_classifier(self.project.folder / "tiny.onnx", seed=number)

    def samples(self, number):
        self.project.samples("samples.npy", 8, 3, 16, 16, seed=number)

    def imported_module(self, number):
        self.project.write("helper.py", f"VALUE = '{self._word('module', number)}'")

    def opened_file(self, number):
        self.project.write("setting.txt", self._word("file", number))

    def file_that_was_missing(self, number):
        self.project.write("late.txt", self._word("late", number))

    def variable(self, number):
        self.patch.setenv("STATE_KEY", self._word("variable", number))

    def option(self, number):
        self.project.write("model.yaml", CONFIG % self._word("option", number))

    def stage_code(self, number):
        self.plugin.write("stamps/ink.py", f"VALUE = '{self._word('code', number)}'")

    def lock_file(self, number):
        """Each lock's toolchain is stood in for by a link to one that is installed."""
        lock = self.plugin.write("stamps/own.txt", f"numpy=={number}\n").read_text()
        name = self.words["lock"] = f"own-{digest_of(lock, self.runtimes.python_version, ())[:12]}"
        (home() / "toolchains" / name).symlink_to(self.runtimes.folder)

    def touch(self, number):
        for path in [*self.project.folder.iterdir(), *self.plugin.folder.rglob("*")]:
            os.utime(path)

    def move(self, number):
        folder = self.project.folder.with_name(f"moved to é {number}")
        shutil.copytree(self.project.folder, folder, symlinks=True)
        self.project = Project(folder)

    def unrelated(self, number):
        self.project.write("unused.py", f"VALUE = {number}")
        self.plugin.write("stamps/unused.py", f"VALUE = {number}")
        self.patch.setenv("HF_TOKEN", f"rotated-{number}")

    def rerun(self):
        done = self.project.cli("run", "model.yaml", "--json")
        assert done.returncode == 0, done.stderr
        (build,) = json.loads(done.stdout)["builds"]
        assert set(onnx.load(build["artifact"]).doc_string.split()) == set(self.words.values())
        return [stage["id"] for stage in build["stages"] if not stage["cached"]]

    def _word(self, kind, number):
        self.words[kind] = f"{kind}{number}"
        return self.words[kind]


RERUNS = {
    Site.weights: CHAIN,
    Site.imported_module: CHAIN,
    Site.opened_file: CHAIN,
    Site.file_that_was_missing: CHAIN,
    Site.variable: CHAIN,
    Site.option: CHAIN[1:],
    Site.stage_code: CHAIN[1:],
    Site.lock_file: CHAIN[1:],
    Site.samples: CHAIN[2:],
    Site.touch: [],
    Site.move: [],
    Site.unrelated: [],
}


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in (1, 2, 3))])
def test_each_change_in_any_order_reruns_what_depends_on_it(tmp_path, monkeypatch, seed):
    site = Site(tmp_path, monkeypatch)
    for change in (change for change, reruns in RERUNS.items() if reruns):
        if change not in (Site.file_that_was_missing, Site.variable):
            change(site, 0)
    assert site.rerun() == CHAIN
    for number, change in enumerate(random.Random(seed).sample(list(RERUNS), len(RERUNS)), 1):
        change(site, number)
        assert site.rerun() == RERUNS[change], change.__name__


@pytest.mark.parametrize(
    "source",
    [
        "def run():\n    from . import used",
        "from plugin.used import A",
        "from .used import *",
        "import os, plugin.used as other",
        "from plugin import (  # (a remark)\n    absent,\n    used,\n)",
        "from plugin \\\n\timport absent, \\\n    used",
        "import os; from plugin import used",
        "if True: from plugin import used",
        "# taken from os\nimport plugin.used",
        "# we import (some\nfrom plugin import used\nprint()",
    ],
)
def test_a_stages_code_digest_follows_its_imports(tmp_path, monkeypatch, source):
    def digest():
        code_keys.read_code_again()
        return code_keys.digest_code(["plugin.stage:run"])

    package = Project(tmp_path / "plugin")
    package.write("__init__.py", "")
    package.write("stage.py", source)
    package.write("used.py", "A = 1")
    package.write("unused.py", "A = 1")
    monkeypatch.setattr(code_keys, "package_roots", lambda: {"plugin": str(tmp_path)})
    first = digest()
    package.write("unused.py", "A = 2")
    assert digest() == first
    package.write("used.py", "A = 2")
    assert digest() != first


def test_what_was_made_from_data_that_changed_during_the_run_is_not_reused(project):
    class Editing(Monitor):
        def perform(self, name, work):
            value = work()
            if name.endswith("verify gate"):  # The samples have been hashed by now.
                project.samples("samples.npy", 24, 3, 16, 16, seed=1)
            return value

    config = f"{classifier_project(project, 'onnx')}gate: {{latency: off}}\n"
    passed(project.run(f"{config}stages: [verify, calibrate]", monitor=Editing()))
    project.samples("samples.npy", 24, 3, 16, 16)
    assert not stages(passed(project.run()))["calibrate"].cached
    assert stages(passed(project.run()))["calibrate"].cached
