"""What Prefect adds to a run, how a folder's build grows with it, and how fast history answers.

python -m benchmarks.nightly [overhead] [folder] [history] [--configs 100] [--rounds 5]
"""

import argparse
import os
import statistics
import tempfile
import time
from datetime import datetime
from functools import partial
from pathlib import Path

import pytest

from gatecast.reporting import history
from tests.conftest import isolate
from tests.gatecast.orchestration.site import serving, wait_for
from tests.support.models import classifier_project, onnx_classifier
from tests.support.project import Project

RUNS = 10_000


def seconds(work):
    start = time.perf_counter()
    done = work()
    assert done.returncode == 0, done.stdout + done.stderr
    return time.perf_counter() - start


def flow_seconds(site, deployment):
    """From the request to the final state, by the server's clock."""
    id = site.start(deployment)
    wait_for(lambda: site.get(f"/flow_runs/{id}")["end_time"], seconds=3600)
    run = site.finished(id)
    assert run["state_type"] == "COMPLETED", run["state"]
    created, ended = (datetime.fromisoformat(run[key]) for key in ("created", "end_time"))
    return (ended - created).total_seconds()


def overhead(project, options):
    config = "targets: [onnx-int8]\ngate: {latency: warn, repair: false}"
    project.write("model.yaml", classifier_project(project, "onnx") + config)
    run = partial(project.cli, "run", "model.yaml")
    seconds(run)
    with serving(project, "model.yaml") as site:

        def reported():
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("PREFECT_API_URL", site.url)
                return seconds(run)

        ways = (partial(seconds, run), reported, partial(flow_seconds, site, "convert/model"))
        rounds = [[way() for way in ways] for _ in range(options.rounds + 1)][1:]
    plain, *others = map(statistics.median, zip(*rounds, strict=True))
    yield "cached `gatecast run`, with history and report", f"{plain:.2f} s", "under 1 s"
    for name, taken in zip(
        ("reporting to Prefect", "running as a deployment"), others, strict=True
    ):
        yield f"added by {name}", f"{taken - plain:.2f} s", "under 3 s"


def folder(project, options):
    counts = (max(2, options.configs // 10), options.configs)
    for count in counts:
        for number in range(count):
            name = f"m{count}-{number}"
            config = f"model: {name}.onnx\ntargets: [onnx]\ngate: {{latency: 'off'}}"
            path = project.write(f"of{count}/{name}.yaml", config)
            onnx_classifier(path.with_suffix(".onnx"), seed=count * 1000 + number)
    each = []
    for count in counts:
        with serving(project, f"of{count}") as site:
            each.append(flow_seconds(site, f"nightly-all/of{count}") / count)
        yield f"a folder of {count} configs, per config", f"{each[-1]:.2f} s", ""
    yield "the second over the first", f"{each[1] / each[0]:.2f}", "about 1"


def history_queries(project, options):
    onnx_classifier(project.folder / "tiny.onnx")
    project.run("model: tiny.onnx\ntargets: [onnx, onnx-dynamic]\ngate: {latency: 'off'}")
    (real,) = history.read(limit=1)
    copies = ({"id": f"{n:05}", "name": f"m{n % 100}"} for n in range(RUNS))
    history.record(*(real.model_copy(update=copy) for copy in copies))
    for query in ("history", "history m7 --limit 0", "history --limit 0 --json"):
        ask = partial(project.cli, *query.split())
        taken = statistics.median(seconds(ask) for _ in range(options.rounds))
        yield f"`gatecast {query}`, {RUNS:,} runs", f"{taken:.2f} s", "under 1 s"


PARTS = {"overhead": overhead, "folder": folder, "history": history_queries}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(PARTS)}. Default: all.")
    parser.add_argument("--configs", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(f"| what, on {os.cpu_count()} cores | measured | target |\n|---|---|---|")
    for part in options.parts or PARTS:
        with tempfile.TemporaryDirectory() as root, pytest.MonkeyPatch.context() as patch:
            isolate(patch, Path(root))
            for row in PARTS[part](Project(Path(root)), options):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
