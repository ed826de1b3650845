"""Kills run after run of one project whose inputs keep changing, and looks at what is left."""

import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

from gatecast.publishing.versions import Versions, matches
from gatecast.reporting import history
from gatecast.storage.addresses import volume_at
from gatecast.system.home import home
from tests.end_to_end.faults.processes import eventually, working_in
from tests.support.models import infer, onnx_classifier

STEP = """
    import subprocess
    import time

    import onnx

    def edit(source, destination):
        subprocess.Popen(["sleep", "900"])
        model = onnx.load(source)
        model.doc_string = open("note.txt").read()
        content = model.SerializeToString()
        with destination.open("wb", buffering=0) as file:
            file.write(content[:1000])
            time.sleep(0.05)
            file.write(content[1000:])
"""
CONFIG = """
    model: tiny.onnx
    data: {calibration: samples.npy}
    keep: 2
    gate: {latency: off, repair: false, min_cosine: 0.97}
    stages: [python: {call: 'step.py:edit'}, calibrate, quantize, verify, package]
"""
STATUSES = {
    "orchestrator": {-9},
    "orchestrator and worker": {-9},
    "ctrl-c": {130, -2},
    "worker": {0, 1},
    "child": {0, 1},
}
MOMENTS = {
    "output": ["orchestrator", "orchestrator", "ctrl-c"],
    "store": ["orchestrator", "orchestrator and worker", "ctrl-c"],
    "workers": ["worker", "child", "child", "orchestrator", "orchestrator and worker", "ctrl-c"],
    "pages": ["orchestrator"],
}
WEIGHTS = {"output": 4, "store": 2, "workers": 5, "pages": 1}


class Campaign:
    def __init__(self, project, seed):
        self.project, self.random = project, random.Random(seed)
        self.versions = Versions(volume_at(project.out), "model/custom")
        self.sample = project.samples("sample.npy", 1, 3, 16, 16)
        self.tally = Counter()
        self.sources = {}
        """The outputs of the source model of each version that has been seen."""
        project.write("step.py", STEP)
        project.write("model.yaml", CONFIG)
        for change in (self._retrain, self._resample, self._reword):
            change()
        self.events = self.finish()

    def strike(self):
        """One more kill. A run that ends before its moment comes does not count."""
        while True:
            if self._is_published():
                self._retrain()
            elif self.random.random() < 0.6:
                self.random.choice([self._retrain, self._retrain, self._resample, self._reword])()
            (kind,) = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
            victim = self.random.choice(MOMENTS[kind])
            number = self.random.randint(1, self.events[kind])
            delay = self.random.uniform(0.001, 0.05) if kind == "workers" else 0
            done, events = self._run(kind=kind, number=number, victim=victim, delay=delay)
            if events["struck"]:
                assert done.returncode in STATUSES[victim], (victim, done)
                self.tally.update([f"killed: {victim}", f"during: {kind}", "kills"])
                return
            assert done.returncode == 0, done

    def finish(self):
        """A run that is left alone passes, and clears up after the others."""
        done, events = self._run(kind=None, number=0)
        assert done.returncode == 0, done
        assert not list((home() / "store" / "scratch").iterdir())
        assert not list((self.project.out / "model" / "custom").rglob("*.partial"))
        self.tally["runs left alone"] += 1
        return events

    def _run(self, **blow):
        folder, diary = self.project.folder, home() / "diary"
        work, runs, good = self._finished_work(), len(history.read()), self.versions.at("latest")
        saboteur = Path(__file__).with_name("saboteur.py")
        blow = json.dumps({**blow, "diary": str(diary)})
        command = [sys.executable, "-P", saboteur, blow, "run", "model.yaml", "--json"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
        eventually(lambda: not working_in(folder), seconds=60)
        assert "Traceback" not in done.stderr, (blow, done.stderr)
        assert work <= self._finished_work(), "finished work was lost, or done again"
        assert len(history.read()) >= runs
        self._check_versions(good)
        if done.returncode in (0, 1):
            assert json.loads(done.stdout)["status"] == ("error" if done.returncode else "passed")
        assert done.returncode or self._is_published()
        return done, Counter(diary.read_text().split())

    def _check_versions(self, good):
        """Each is whole, and computes what the source did at the time when it first appeared."""
        present = self.versions.all()
        for version in present:
            folder = self.project.out / self.versions.place(version)
            assert matches(folder, self.versions.manifest(version))
            if version not in self.sources:
                self.sources[version] = self.expected
                assert onnx.load(folder / "model.onnx").doc_string == self.note
                self.tally["versions published"] += 1
            assert is_close(infer(folder / "model.onnx", self.sample)[0], self.sources[version])
        latest, baseline = self.versions.at("latest"), self.versions.at("baseline")
        assert latest in present and baseline == min(self.sources) and baseline in present
        assert latest == good or self._is_published()

    def _is_published(self):
        path = self.project.out / "model" / "custom" / "latest" / "model.onnx"
        same = is_close(infer(path, self.sample)[0], self.expected)
        return same and onnx.load(path).doc_string == self.note

    def _finished_work(self):
        """A file that is written again gets another inode. A record may go with its note."""
        store = home() / "store"
        paths = [*store.glob("objects/[!.]*"), *store.glob("measurements/*/[!.]*")]
        records = store.glob("stages/[!.]*")
        paths += (path for path in records if "note.txt" not in path.read_text())
        return {(path, path.stat().st_ino) for path in paths}

    def _retrain(self):
        path = onnx_classifier(self.project.folder / "tiny.onnx", seed=self.random.getrandbits(32))
        self.expected = infer(path, self.sample)[0]

    def _resample(self):
        self.project.samples("samples.npy", 24, 3, 16, 16, seed=self.random.getrandbits(32))

    def _reword(self):
        self.note = f"note {self.random.getrandbits(32)}"
        self.project.write("note.txt", self.note)


def is_close(found, expected):
    """int8 is a few percent off. Other weights are off by more than the outputs' own size."""
    return np.linalg.norm(found - expected) < 0.15 * np.linalg.norm(expected)
