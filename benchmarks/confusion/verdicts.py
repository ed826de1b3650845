"""Asks the default gate about each candidate's outputs, and counts its verdicts against the truth.

Both models go through the gate's own recording and judging, in this process.
"""

import time
from collections import Counter, defaultdict

from benchmarks.confusion.truth import HALVES
from gatecast.config.gate_settings import GateSettings
from gatecast.gate.budget import Budget
from gatecast.gate.outputs import judge_outputs
from gatecast_stages.artifact import Artifact
from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.measuring import session
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.metrics.fidelity import Comparer
from gatecast_stages.metrics.judges import Standard
from gatecast_stages.metrics.kinds import all_kinds
from gatecast_stages.metrics.recordings import read_records

BUDGET = Budget(settings=GateSettings(), latency="off", max_ratio=1, lossy=True)
GOOD, BAD = 0.5, 1.5
"""Under the first share of its task's limit a candidate should pass, and over the second fail."""
COLUMNS = ("good", "good, rejected", "between", "between, rejected", "bad", "bad, passed")


def judged(candidate):
    """The gate's figures for one candidate, and the seconds that judging took."""
    baseline = _described(candidate.float_path)
    feed = Feed(inputs=baseline.signature.inputs, path=candidate.samples)
    files = [_recorded(path, baseline, feed) for path in (candidate.float_path, candidate.path)]
    start = time.perf_counter()
    comparer = Comparer(Standard(baseline, feed, BUDGET.settings, all_kinds()))
    comparer.add(*map(read_records, files))
    return comparer.result(), time.perf_counter() - start


def print_table(candidates):
    counts, kinds, mistakes = defaultdict(Counter), {}, []
    for one in candidates:
        fidelity, _ = judged(one)
        rejected = bool(judge_outputs(fidelity, BUDGET))
        group = "good" if one.share < GOOD else "bad" if one.share > BAD else "between"
        marked = f"{group}, {'rejected' if rejected else 'passed'}"
        for row in ((one.half, one.task), (one.half, "all")):
            counts[row].update([group, marked])
        kinds[one.task] = ", ".join(dict.fromkeys(str(o.kind) for o in fidelity.outputs.values()))
        if marked in ("good, rejected", "bad, passed"):
            mistakes.append(f"{marked}: {one.task}, {one.label}, at {one.share:.2f} of the limit")
    rows = [("half", "task", "kinds", *COLUMNS), ("---",) * (3 + len(COLUMNS))]
    for half, task in sorted(counts, key=lambda row: (HALVES.index(row[0]), row[1] == "all")):
        rows.append((half, task, kinds.get(task, ""), *(counts[half, task][c] for c in COLUMNS)))
    print(*(f"| {' | '.join(map(str, row))} |" for row in rows), *mistakes, sep="\n")


def _described(path):
    format = format_named("onnx" if path.suffix == ".onnx" else "litert")
    description = resolve(format.describe)(path)
    return Artifact(**dict(description), format=format.name, path=path, digest="", size_bytes=0)


def _recorded(path, baseline, feed):
    """The file with a model's outputs on the gate's samples. It is kept for later runs."""
    if not (file := path.with_suffix(".outputs")).exists():
        (unfinished := file.with_suffix(".part")).unlink(missing_ok=True)
        session.choose_inputs(baseline.model_copy(update={"path": path}), feed, {})
        session.load(format_named(baseline.format).runner, RuntimeSettings())
        session.choose_samples(feed, BUDGET.settings.samples, [])
        session.record(unfinished, until=0)
        unfinished.rename(file)
    return file
