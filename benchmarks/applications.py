"""`best` beside the stock tools, on models that are scored by their own applications.

    python -m benchmarks.applications TASKS WORK [--only NAME ...]

`TASKS` is a folder as `benchmarks.confusion.tasks` describes it. Its `load` also has to take an
OpenVINO file, with the settings in the manifest beside it. Every tool gets the same calls to
calibrate on. The stock result is the fastest one within the task's limit, or else the source.
A TensorFlow source is converted to ONNX and LiteRT for the stock tools, and timed as the first.
"""

import argparse
import json
import multiprocessing
import shutil
import statistics
import time
from pathlib import Path

import numpy as np

import gatecast
from benchmarks.confusion.building import FORMATS, build, float_model
from benchmarks.confusion.making import record, save_calls
from benchmarks.confusion.tasks import read_tasks
from benchmarks.int8 import ROUNDS, print_row
from benchmarks.stock_peers import OPENVINO_PEERS, ai_edge_peer, openvino_peers, per_channel_peer

ROUND_SECONDS = 0.02


def survives(function, *arguments):
    """Runs it in a process of its own, since a stock tool or its model may abort."""
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    child.join()
    return child.exitcode == 0


def stock_models(task, source, calls, folder):
    """Has each tool try its formats, and gives the files that came of it, by name."""
    floats = [source]
    if Path(task.path).suffix not in FORMATS:
        build(task.path, "litert", converted := folder / "peer-litert.tflite", **task.config)
        floats.append(converted)
    survives(openvino_peers, source, calls, folder, folder.parents[1])
    for path in floats:
        if path.suffix == ".onnx":
            survives(per_channel_peer, path, calls, task.inputs.split(), folder)
        else:
            for mode, given in (("static", calls), ("dynamic", [])):
                survives(ai_edge_peer, path, given, folder / f"peer-ai-edge-{mode}.tflite")
    files = (path for path in folder.glob("peer-*") if path.suffix in FORMATS)
    found = {path.stem.removeprefix("peer-"): path for path in files}
    for name in OPENVINO_PEERS:
        if (path := folder / f"peer-{name[: name.index('-')]}-f32.xml").exists():
            found[name] = with_settings(path, name)
    return found


def with_settings(model, name):
    """Copies an OpenVINO model to a folder whose manifest has the precision that ends its name."""
    (folder := model.with_name(name)).mkdir()
    for file in (model, model.with_suffix(".bin")):
        shutil.copy(file, folder)
    settings = {"INFERENCE_PRECISION_HINT": name.rpartition("-")[2]}
    (folder / "manifest.json").write_text(json.dumps({"model": {"settings": settings}}))
    return folder / model.name


def best_model(task, folder):
    data = {"calibration": folder / "samples.npz"}
    config = {"model": task.path, "targets": ["best"], "data": data, **task.config}
    (path := folder / f"{task.name}.yaml").write_text(json.dumps(config, default=str))
    (built,) = gatecast.run(path, folder / "out").builds
    assert built.artifact, built.message
    return built.candidates[0].target, built.artifact.resolve()


def best_call(run, inputs):
    times, end = [], time.perf_counter() + ROUND_SECONDS
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        run(*inputs)
        times.append(time.perf_counter() - start)
    return min(times)


def measure(task, load, folder):
    """Writes the task's figures to `row.json`."""
    source = float_model(task, folder)
    calls, _ = record(task, load(source))
    save_calls(task, calls, folder / "samples.npz")
    example, expected = calls[len(calls) // 2], list(task.use(load(source), "evaluation"))

    def loss(path):
        return float(task.loss(expected, list(task.use(load(path), "evaluation"))))

    def require_right(path):
        assert loss(path) <= task.limit, f"{path} is past the task's limit"

    stock = stock_models(task, source, calls, folder)
    stock = {name: path for name, path in stock.items() if survives(require_right, path)}
    winner, ours = best_model(task, folder)
    runs = {name: load(path) for name, path in {"source": source, **stock, "best": ours}.items()}
    rounds = np.array([[best_call(run, example) for run in runs.values()] for _ in range(ROUNDS)])
    speeds = dict(zip(runs, np.median(rounds[:, :1] / rounds, axis=0), strict=True))
    speed, rival = speeds.pop("best"), max(speeds, key=speeds.get)
    row = [winner, speed, loss(ours) / task.limit, rival, speeds[rival]]
    (folder / "row.json").write_text(json.dumps(row))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tasks", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", help="the names of the tasks to run")
    arguments = parser.parse_args()
    tasks, load = read_tasks(arguments.tasks.resolve())
    print_row("task", "winner", "its speed", "of the limit", "stock", "its speed", "ratio")
    print_row(*["---"] * 7)
    speeds = []
    for task in (task for task in tasks if task.name in (arguments.only or [task.name])):
        shutil.rmtree(folder := arguments.work.resolve() / "tasks" / task.name, ignore_errors=True)
        folder.mkdir(parents=True)
        assert survives(measure, task, load, folder), task.name
        winner, ours, spent, rival, theirs = json.loads((folder / "row.json").read_text())
        speeds.append((ours, theirs))
        cells = f"{ours:.2f}x", f"{spent:.0%}", rival, f"{theirs:.2f}x", f"{ours / theirs:.2f}"
        print_row(task.name, winner, *cells)
    ours, theirs = map(statistics.geometric_mean, zip(*speeds, strict=True))
    print_row("mean", "", f"{ours:.2f}x", "", "", f"{theirs:.2f}x", f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()
