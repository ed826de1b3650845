"""A user's folder, and the ways to run gatecast in it."""

import subprocess
import sys
import textwrap

import numpy as np

import gatecast


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "artifacts"

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def samples(self, name, *shape, seed=0):
        array = np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
        np.save(self.folder / name, array)
        return array

    def run(self, config=None, *overrides, **options):
        """Run this YAML text, or the last one again, through the Python API."""
        path = self.write("model.yaml", config) if config else self.folder / "model.yaml"
        return gatecast.run(path, self.out, overrides=overrides, **options)

    def cli(self, *arguments):
        command = [sys.executable, "-m", "gatecast", *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)


def passed(result):
    """The first build, once every build is seen to have passed."""
    assert result.status == "passed", [build.message for build in result.builds]
    return result.builds[0]


def stages(build):
    return {stage.id: stage for stage in build.stages}
