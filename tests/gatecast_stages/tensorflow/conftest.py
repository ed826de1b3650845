"""One folder of source models, and one set of workers: TensorFlow is slow to import."""

import os
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import gatecast
from gatecast.engine.build import build
from gatecast.engine.chain import ChainRunner
from gatecast.engine.source import load_source
from gatecast.monitor import Monitor
from gatecast.workers.toolchains import Toolchain
from gatecast.workers.workspace import Workspace
from tests.conftest import isolate
from tests.support.models import infer
from tests.support.project import Project


def tensorflow_script(name, *arguments, **options):
    toolchain = Toolchain("tensorflow")
    toolchain.install(print)
    command = [toolchain.python, Path(__file__).with_name(name), *arguments]
    return subprocess.Popen(command, text=True, **options)


@dataclass
class Shop:
    """Builds as `gatecast run` does, but keeps its workers and publishes nothing."""

    project: Project
    workspace: Workspace
    client: subprocess.Popen

    @property
    def folder(self):
        return self.project.folder

    def load(self, config):
        return load_source(gatecast.load(self.project.write("model.yaml", config)), self.workspace)

    def build(self, config, gate="latency: off"):
        source = self.load(f"{config}\ngate: {{{gate}}}")
        with ChainRunner(source, self.workspace) as runner:
            return [build(runner, chain) for chain in source.plan.chains]

    def passed(self, config, gate="latency: off"):
        builds = self.build(config, gate)
        assert [b.result.message for b in builds if b.result.status != "passed"] == []
        return builds

    def reference(self, name):
        """The inputs, and the outputs that the source's own framework gave."""
        arrays = np.load(self.folder / f"{name}.npz")
        sides = [[key for key in arrays if key.startswith(side)] for side in ("in ", "out ")]
        return [{key.partition(" ")[2]: arrays[key] for key in keys} for keys in sides]

    def infer(self, model, inputs):
        """Run a result as its user would. A SavedModel goes through `tf.saved_model.load`."""
        if model.format != "saved-model":
            return infer(model.path, *inputs.values())
        np.savez(exchange := self.folder / "exchange.npz", **inputs)
        print(model.path, exchange, sep="\n", file=self.client.stdin, flush=True)
        assert self.client.stdout.readline() == "done\n"
        return [np.load(exchange)[spec.name] for spec in model.signature.outputs]


@pytest.fixture(scope="session")
def _shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    stack = ExitStack()
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, machine := tmp_path_factory.mktemp("machine"))
        assert tensorflow_script("make_sources.py", folder).wait() == 0
        # It has to count as running in this home, or another run there would clear its scratch.
        workspace = stack.enter_context(Workspace(folder, Monitor()))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # TensorFlow turns oneDNN on only for some CPUs, and a result has to run on the others too.
        plain = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"}
        client = tensorflow_script("client.py", env=plain, **pipes)
    with stack, client:
        yield Shop(Project(folder), workspace, client), machine


@pytest.fixture
def shop(_shop, isolated_home, monkeypatch):
    shop, machine = _shop
    monkeypatch.setenv("GATECAST_HOME", str(machine / "home"))
    return shop
