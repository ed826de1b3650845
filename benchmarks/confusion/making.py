"""Makes one task's candidates, and measures each by the task's own loss."""

import json
import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from benchmarks.confusion.building import float_model, quantizers
from benchmarks.confusion.damage import LADDERS, SHORT_LADDERS, Output, climb
from benchmarks.confusion.editing import FILES

SAMPLES = 200
PROBES = 12
"""So many calls show the spread of an output, and whether a candidate differs at all."""
LARGE = 200e6
"""A model of more bytes is slow to run, and gets fewer candidates."""


class _Watched(Sequence):
    """A call's outputs, which note the positions that are read."""

    def __init__(self, outputs, read):
        self.outputs, self.read = outputs, read

    def __len__(self):
        return len(self.outputs)

    def __getitem__(self, position):
        self.read.add(range(len(self))[position])
        return self.outputs[position]


def record(task, run):
    """Return the application's calls, and the outputs that it reads but does not feed back."""
    calls, read, states, last = [], set(), set(), []

    def watched(*inputs):
        states.update(k for k, output in enumerate(last) if any(output is x for x in inputs))
        calls.append(inputs)
        last[:] = run(*inputs)
        return _Watched(list(last), read)

    list(task.use(watched, "calibration"))
    return _spread(calls, SAMPLES), sorted(read - states)


def save_calls(task, calls, path):
    columns = map(np.stack, zip(*calls, strict=True))
    np.savez(path, **dict(zip(task.inputs.split(), columns, strict=True)))


def _spread(calls, most):
    return calls[:: math.ceil(len(calls) / most)]


class Trial:
    """A task's float model and its answers, against which candidates are measured."""

    def __init__(self, task, load, folder):
        self.task, self.load, self.folder = task, load, folder
        self.original = float_model(task, folder.path)
        run = load(self.original)
        calls, read = record(task, run)
        save_calls(task, calls, folder.samples)
        self.probes = [(call, run(*call)) for call in _spread(calls, PROBES)]
        values = {k: np.concatenate([out[k].ravel() for _, out in self.probes]) for k in read}
        self.outputs = [Output(k, v.std(), np.ptp(v)) for k, v in values.items()]
        self.expected = list(task.use(run, "evaluation"))
        self.earlier = json.loads(folder.progress.read_text()) if folder.progress.exists() else {}
        self.losses = {}

    def measure(self, label, write):
        """Have `write` make the candidate, and return the share of the limit that it loses."""
        if label in self.earlier:
            self.losses[label] = self.earlier[label]
        elif label not in self.losses:
            path = self.folder.candidate(label, self.original.suffix)
            try:
                write(path)
                self.losses[label] = self._loss(self.load(path))
                note = f"{self.losses[label] / self.task.limit:.2f} of the limit"
            except Exception as error:  # Quantizers and runtimes fail in many ways.
                path.unlink(missing_ok=True)
                self.losses[label], note = None, f"left out: {' '.join(str(error).split())[:160]}"
            print(f"{self.task.name:14}{label:26}{note}", flush=True)
            self.folder.progress.write_text(json.dumps(self.earlier | self.losses, indent=1))
        return self.losses[label] and self.losses[label] / self.task.limit

    def _loss(self, run):
        if all(
            np.allclose(new, old, rtol=0, atol=1e-5 * abs(old).max())
            for call, outputs in self.probes
            for new, old in zip(run(*call), outputs, strict=True)
        ):
            raise ValueError("its outputs are those of the float model")
        loss = float(self.task.loss(self.expected, list(self.task.use(run, "evaluation"))))
        if not math.isfinite(loss):
            raise ValueError("its loss is not a finite number")
        return loss

    def measure_planted(self, plant, strength):
        def write(path):
            file = FILES[path.suffix](self.original)
            plant(file, strength, self.outputs)
            file.write(path)

        return self.measure(f"{plant.__name__.replace('_', '-')}-{strength:g}", write)


def make_candidates(task, load, folder, half):
    (folder.path / "candidates").mkdir(parents=True, exist_ok=True)
    trial = Trial(task, load, folder)
    large = trial.original.stat().st_size > LARGE
    climb(SHORT_LADDERS if large else LADDERS, trial.measure_planted)
    for label, quantize in quantizers(trial.original.suffix, large).items():
        trial.measure(label, partial(quantize, trial.original, folder.samples))
    losses = {label: loss for label, loss in trial.losses.items() if loss is not None}
    truth = {"limit": task.limit, "unit": task.unit, "float": trial.original.name, "half": half}
    folder.truth.write_text(json.dumps(truth | {"losses": losses}, indent=1))
