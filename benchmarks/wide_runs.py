"""How `wide` runs gatecast, and how it shows a run."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass

import psutil

from benchmarks.large import memory_of
from benchmarks.nightly import flow_seconds
from gatecast.system.home import home
from gatecast.system.ledger import Times

GATECAST = (sys.executable, "-m", "gatecast")
_FROM_PYTHON = "import gatecast, sys; print(gatecast.run(sys.argv[1]).model_dump_json())"
_STATES = ("", ", cached")
HEADINGS = ("what", "total", "install", "imports", "stages", "gates", "overhead", "note")


@dataclass(frozen=True)
class Run:
    seconds: float
    """Of the whole process, from outside."""
    result: dict
    peak_bytes: int

    @property
    def times(self):
        return Times(**self.result["times"])

    @property
    def overhead(self):
        """With what the result cannot see: starting Python, planning and leaving."""
        return self.seconds - self.times.total + self.times.overhead

    @property
    def working(self):
        """Without the fixed costs, which would flatter any ratio of a large run to a small one."""
        return self.times.total - self.times.install - self.times.imports

    def show(self, what, *notes):
        times, builds = self.times, self.result["builds"]
        parts = (self.seconds, times.install, times.imports, times.stages, times.gates)
        stopped = [f"{b['target']} {b['status']}" for b in builds if b["status"] != "passed"]
        overhead = f"{self.overhead:.2f} ({self.overhead / self.seconds:.0%})"
        row(what, *(f"{part:.2f}" for part in parts), overhead, "; ".join([*stopped, *notes]))


class Bench:
    """A project folder. A run starts with an empty store, unless it is to find the last one's."""

    def __init__(self, folder, pictures):
        self.folder, self.pictures = folder, pictures
        self._toolchains = home() / "toolchains"
        self._toolchains.mkdir(parents=True, exist_ok=True)
        os.environ["GATECAST_HOME"] = str(folder / "home")
        home().mkdir()
        self.empty_the_store()

    def empty_the_store(self, installed=True):
        """Leaves only the data of a Prefect server, which may be running."""
        if (link := home() / "toolchains").is_symlink():
            link.unlink()
        for old in {*home().iterdir(), self.folder / "artifacts"} - {home() / "prefect"}:
            if old.is_file():
                old.unlink()
            shutil.rmtree(old, ignore_errors=True)
        if installed:
            link.symlink_to(self._toolchains)

    def write(self, **config):
        (path := self.folder / "model.yaml").write_text(json.dumps(config, default=str))
        return path

    def run(self, **config):
        """From the command line, with an empty store."""
        self.write(**config)
        self.empty_the_store()
        return self.again()

    def again(self, from_python=False, memory=False, **variables):
        """The last config, on the store as it is. Watching memory takes some time of its own."""
        command = [*GATECAST, "run", "model.yaml", "--json"]
        if from_python:
            command = [sys.executable, "-c", _FROM_PYTHON, "model.yaml"]
        out, log, peak = self.folder / "result.json", self.folder / "run.log", 0
        with out.open("w") as stdout, log.open("w") as stderr:
            start = time.perf_counter()
            process = psutil.Popen(
                command, cwd=self.folder, stdout=stdout, stderr=stderr, env=os.environ | variables
            )
            while memory and process.poll() is None:
                peak = max(peak, memory_of(process))
                time.sleep(0.2)
            process.communicate()
            seconds = time.perf_counter() - start
        assert out.read_text(), log.read_text()
        result = json.loads(out.read_text())
        assert result["status"] != "error", log.read_text() + out.read_text()
        return Run(seconds, result, peak)

    def twice(self, what, **how):
        """Shows the last config with an empty store, and then cached."""
        self.empty_the_store()
        for state in _STATES:
            self.again(**how).show(f"{what}{state}")

    def twice_deployed(self, what, site):
        """The same as a deployment, which reads its config anew for each run."""
        self.empty_the_store()
        for state in _STATES:
            show_total(f"{what}, Prefect deployment{state}", flow_seconds(site, "convert/model"))

    def command(self, *arguments):
        """The seconds of any other command."""
        start = time.perf_counter()
        done = subprocess.run([*GATECAST, *arguments], cwd=self.folder, capture_output=True)
        assert done.returncode not in (1, 2), done.stderr
        return time.perf_counter() - start

    def photographs(self, count):
        """A list file with so many pictures, repeated as often as it takes."""
        lines = (str(self.pictures[place % len(self.pictures)]) for place in range(count))
        (path := self.folder / f"{count}.txt").write_text("\n".join(lines))
        return path


def median(runs):
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def show_total(what, seconds, note=""):
    row(what, f"{seconds:.2f}", *[""] * 5, note)


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)
