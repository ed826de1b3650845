"""How often the gate is wrong, beside the usual method, and whether it names the right cause.

    python -m benchmarks.gate mobilenetv2.onnx@32 mobilenetv2.tflite resnet18.onnx resnet18.onnx@576

Each argument is a float image model. `@N` gives an ONNX model an N x N input.

The slower copy has a branch of matrix products, sized by measurement to make it 1.25 times as slow.
Models over 5 ms get fewer trials in proportion. The load switches on and off every 0.2 s on
average. Of the slowdowns whose cause is checked, four come from the stock quantizers, and twelve
are planted between two harmless stages of a small convolutional network.
"""

import argparse
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks import slowdowns
from benchmarks.planting import open_model, resized, slowed
from gatecast.config.gate_settings import GateSettings
from gatecast.gate.budget import SAME_RUNTIME, Budget
from gatecast.gate.comparison import Comparison
from gatecast.measuring.observer import Observer
from gatecast.measuring.run_gate import subject_of
from gatecast.monitor import Monitor
from gatecast.system.home import home
from gatecast.workers.workspace import Workspace
from gatecast_stages.artifact import Artifact
from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.messages.feed import Feed

PLANTED = 1.25
USUAL_RUNS = 20
BUDGET = Budget(settings=GateSettings(), latency="enforce", max_ratio=SAME_RUNTIME)


@dataclass
class Model:
    label: str
    path: Path
    slow: Path
    ms: float
    planted_ratio: float
    verdict_seconds: dict = field(default_factory=dict)
    ratios_seen: list = field(default_factory=list)

    @property
    def weight(self):
        """Slow models get fewer of the trials."""
        return 1 / max(self.ms, 5)


def burst(seed):
    """Arithmetic and memory traffic, on and off at random, for a fifth of a second on average."""
    chance, memory = random.Random(seed), np.ones(4_000_000, np.float32)
    while True:
        until = time.monotonic() + chance.expovariate(5)
        while time.monotonic() < until:
            memory *= 1.0
            sum(range(50_000))
        time.sleep(chance.expovariate(5))


@contextmanager
def bursts_on_every_core():
    cores = sorted(os.sched_getaffinity(0))
    context = multiprocessing.get_context("spawn")
    processes = [context.Process(target=burst, args=(core,), daemon=True) for core in cores]
    for core, process in zip(cores, processes, strict=True):
        process.start()
        os.sched_setaffinity(process.pid, {core})
    time.sleep(1)
    try:
        yield
    finally:
        for process in processes:
            process.kill()


def artifact(path):
    format = format_named("onnx" if path.suffix == ".onnx" else "litert")
    description = resolve(format.describe)(path)
    return Artifact(**dict(description), format=format.name, path=path, digest="", size_bytes=0)


def our_verdict(workspace, baseline, candidate):
    """The timing, and its seconds without loading."""
    feed = Feed(inputs=baseline.signature.inputs)
    comparison = Comparison(baseline, candidate, candidate.signature, BUDGET, feed)
    log, loading = workspace.logs / "gate.log", []
    both = [subject_of(workspace, model, BUDGET.settings, log) for model in (baseline, candidate)]

    def clocked(start):
        def call(*arguments):
            began = time.monotonic()
            loaded = start(*arguments)
            loading.append(time.monotonic() - began)
            return loaded

        return call

    observer = Observer(comparison, *both)
    observer._move_to, observer._renew = clocked(observer._move_to), clocked(observer._renew)
    with both[0], both[1]:
        began = time.monotonic()
        timing = observer.time(1, {})
        return timing, time.monotonic() - began - sum(loading)


def usual_verdict(*calls):
    means = []
    for call in calls:
        call()
        began = time.perf_counter()
        for _ in range(USUAL_RUNS):
            call()
        means.append(time.perf_counter() - began)
    return "pass" if means[1] / means[0] <= SAME_RUNTIME else "fail"


def tally(workspace, models, trials, machine, case):
    ours, usual = Counter(), Counter()
    shares = np.cumsum([0, *(model.weight for model in models)])
    for model, count in zip(models, np.diff(np.rint(trials * shares / shares[-1])), strict=True):
        if not count:
            continue
        paths = (model.path, model.path if case == "copy" else model.slow)
        artifacts, calls = list(map(artifact, paths)), list(map(open_model, paths))
        for _ in range(int(count)):
            timing, seconds = our_verdict(workspace, *artifacts)
            ours[timing.decision] += 1
            model.ratios_seen += [timing.ratio] if case != "copy" else []
            usual[usual_verdict(*calls)] += 1
            model.verdict_seconds.setdefault((machine, case), []).append(seconds)
    return ours, usual


def prepare(argument, folder):
    written, _, side = argument.partition("@")
    path = Path(written).absolute()
    if side:
        path = resized(path, int(side), folder / f"{path.stem}-{side}.onnx")
    slow = folder / f"slow-{path.name}"
    ms, ratio = slowed(path, PLANTED, slow)
    return Model(Path(argument).name, path, slow, ms, ratio)


def error_rates(arguments, trials, idle_trials, folder):
    models = [prepare(argument, folder) for argument in arguments]
    print("| machine | candidate | trials | passed | rejected | inconclusive | usual: wrong |")
    print("|---|---|---|---|---|---|---|")
    with Workspace(folder, Monitor()) as workspace:
        for machine, count in (("idle", idle_trials), ("loaded", trials)):
            with bursts_on_every_core() if machine == "loaded" else nullcontext():
                for case, wrong in (("copy", "fail"), (f"{PLANTED}x", "pass")):
                    ours, usual = tally(workspace, models, count, machine, case)
                    counts = (ours["pass"], ours["fail"], ours["inconclusive"], usual[wrong])
                    row(machine, case, ours.total(), *counts)
    keys = list(models[0].verdict_seconds)
    print("\nMedian seconds to a verdict, without loading:\n")
    row("model", "ms", "planted", "seen", "trials", *(", ".join(key) for key in keys))
    print("|---" * (5 + len(keys)) + "|")
    for model in models:
        seconds = [model.verdict_seconds.get(key) for key in keys]
        medians = [f"{statistics.median(s):.2f}" if s else "" for s in seconds]
        total = sum(map(len, model.verdict_seconds.values()))
        seen = f"{statistics.median(model.ratios_seen):.2f}" if model.ratios_seen else ""
        row(model.label, f"{model.ms:.3g}", f"{model.planted_ratio:.2f}", seen, total, *medians)


def causes(folder):
    print("\n| format | slowdown | right stage | right op | cause |\n|---|---|---|---|---|")
    scores = []
    for kind in slowdowns.KINDS:
        right_stage, right_op, cause = slowdowns.try_out(kind, folder / f"kind-{len(scores)}")
        scores.append((right_stage, right_op))
        row(kind.format, kind.name, *("yes" if right else "NO" for right in scores[-1]), cause)
    stages, ops = np.sum(scores, axis=0)
    print(f"\nOf {len(scores)} kinds: the right stage for {stages}, the right op for {ops}.")


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", help="Without any, only the causes are tried.")
    parser.add_argument("--trials", type=int, default=200, help="For each case under load.")
    parser.add_argument("--idle-trials", type=int, default=30, help="For each case without.")
    parser.add_argument("--no-causes", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (toolchains := home() / "toolchains").mkdir(parents=True, exist_ok=True)
        (folder / "toolchains").symlink_to(toolchains)
        os.environ["GATECAST_HOME"] = scratch
        if options.models:
            error_rates(options.models, options.trials, options.idle_trials, folder)
        if not options.no_causes:
            causes(folder)


if __name__ == "__main__":
    main()
