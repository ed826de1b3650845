"""Calibration against the runtimes' own calibrators, its memory, and a fully cached run.

    python -m benchmarks.calibration IMAGES [--models NAME ...]

Each side runs in a fresh process. The clock starts after its imports, with a model file and a
folder of pictures, and stops when it holds the ranges. Both decode with gatecast's reader.
"""

import argparse
import gc
import itertools
import json
import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from gatecast.config.project import load
from gatecast.engine.source import load_source
from gatecast.engine.toolchains import open_workspace
from gatecast.monitor import Monitor
from gatecast.planning.plan import make_plan
from gatecast.workflows.run import run_plan
from gatecast_stages.inference.parallel import CORES

MODELS = ("efficientnet_b0.ra_in1k", "mobilenetv3_large_100.ra_in1k")
CACHED_RUNS = 5


def gatecast_calibrator(format, method):
    from gatecast_stages.artifact import Artifact, Signature
    from gatecast_stages.calibration import stage
    from gatecast_stages.calibration.ranges import choose_ranges
    from gatecast_stages.calibration.statistics import Statistics
    from gatecast_stages.catalog import format_named, resolve
    from gatecast_stages.options.calibrate import CalibrateOptions
    from gatecast_stages.stage import Job

    resolve(format_named(format).editor)
    resolve(format_named(format).runner)
    options = CalibrateOptions(histograms=method != "mean")

    def calibrate(path, feed, scratch):
        signature = Signature(inputs=feed.inputs, outputs=())
        model = Artifact(signature=signature, format=format, path=path, digest="", size_bytes=0)
        stage.run(Job(options, scratch / "calibrate", scratch, lambda *_: None, model, feed))
        return choose_ranges(Statistics.load(scratch), method)

    return calibrate


def ai_edge_quantizer_calibrator():
    from ai_edge_quantizer import quantizer, recipe

    def calibrate(path, feed, scratch):
        peer = quantizer.Quantizer(str(path), recipe.static_wi8_ai8())
        samples = list(named_samples(feed))  # It goes through them twice, first to count them.
        return peer.calibrate({"serving_default": samples}, num_threads=CORES)

    return calibrate


def ort_percentile_calibrator():
    from onnxruntime.quantization.calibrate import CalibrationMethod, create_calibrator

    class Reader:
        def __init__(self, feed):
            self.samples = named_samples(feed)

        def get_next(self):
            return next(self.samples, None)

    def calibrate(path, feed, scratch):
        peer = create_calibrator(
            path,
            augmented_model_path=str(scratch / "augmented.onnx"),
            calibrate_method=CalibrationMethod.Percentile,
        )
        peer.collect_data(Reader(feed))
        return peer.compute_data().data

    return calibrate


def named_samples(feed):
    from gatecast_stages.samples.stream import Samples

    names = [spec.name for spec in feed.inputs]
    return (dict(zip(names, entry.load(), strict=True)) for entry in Samples(feed))


def _measure(side, path, feed):
    import gatecast_stages.samples.stream  # noqa: F401

    sys.stdout = sys.stderr
    calibrate = side[0](*side[1:])
    gc.freeze()  # As a worker does after its imports.
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        ranges = calibrate(path, feed, Path(scratch))
        seconds = time.perf_counter() - start
    assert ranges
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)


def measure(side, path, feed):
    """Seconds, and the peak resident memory in MB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, side, path, feed).result()


class Subject:
    """A timm model, exported by gatecast to both formats."""

    def __init__(self, name, images, folder):
        self.name, self.folder, self.config = name, folder, folder / f"{name}.yaml"
        config = {
            "model": f"timm:{name}",
            "data": {"calibration": str(images)},
            "targets": ["onnx", "litert"],
            "gate": {"latency": "off"},
        }
        self.config.write_text(json.dumps(config))
        plan = make_plan(load(self.config))
        result = run_plan(plan, folder, Monitor(), cache=True, refresh=False)
        assert result.status == "passed", [build.message for build in result.builds]
        self.paths = {build.target: build.artifact for build in result.builds}
        self._pictures = [row.path for row in plan.calibration.rows]
        with open_workspace(plan, Monitor()) as workspace:
            self._feed = load_source(plan, workspace).feeds.calibration

    def feed(self, count):
        """The pictures, repeated as often as it takes."""
        listing = self.folder / f"{count}.txt"
        listing.write_text("\n".join(itertools.islice(itertools.cycle(self._pictures), count)))
        return self._feed.model_copy(update={"path": listing})


def speed(subject, format, method, peer, count):
    path, feed = subject.paths[format], subject.feed(count)
    theirs, their_peak = measure((peer,), path, feed)
    ours, our_peak = measure((gatecast_calibrator, format, method), path, feed)
    row(
        f"{format}, {method}, {count} samples",
        subject.name,
        f"{ours:.2f} s, {our_peak:.0f} MB",
        f"{theirs:.1f} s, {their_peak:.0f} MB",
        f"{theirs / ours:.1f}x faster",
        "10x",
    )


def memory(subject, format, count):
    side, path = (gatecast_calibrator, format, "mean"), subject.paths[format]
    few, many = (measure(side, path, subject.feed(n))[1] for n in (count, 10 * count))
    what = f"{format}, peak memory at {10 * count} samples and at {count}"
    row(what, subject.name, f"{many:.0f} MB", f"{few:.0f} MB", f"{many / few:.2f}", "1.10")


def cached_run(subject):
    command = [sys.executable, "-m", "gatecast", "run", subject.config, "--json"]
    command += ["--set", "targets=[onnx-int8, litert-int8]"]
    # Whether this model quantizes well is not the question here.
    command += ["--set", "gate={latency: warn, outputs: 'off', repair: false}"]
    seconds = []
    for _ in range(1 + CACHED_RUNS):
        start = time.perf_counter()
        done = subprocess.run(command, cwd=subject.folder, capture_output=True, check=True)
        seconds.append(time.perf_counter() - start)
    builds = json.loads(done.stdout)["builds"]
    assert all(stage["cached"] for build in builds for stage in build["stages"])
    median = f"{statistics.median(seconds[1:]):.2f} s"
    row("a fully cached run, two int8 targets", subject.name, median, "", "", "1 s")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parts = ("litert", "onnx", "memory", "cached")
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("images", type=Path, help="a folder of pictures")
    parser.add_argument("--models", nargs="+", default=MODELS, help="timm names")
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--onnx-samples", type=int, default=64, help="ORT keeps every tensor")
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        images = arguments.images.absolute()
        subjects = [Subject(name, images, Path(folder)) for name in arguments.models]
        row("what", "model", "gatecast", "against", "ratio", "target")
        row(*["---"] * 6)
        for subject in subjects:
            if "litert" in arguments.only:
                speed(subject, "litert", "mean", ai_edge_quantizer_calibrator, arguments.samples)
            if "onnx" in arguments.only:
                count = arguments.onnx_samples
                speed(subject, "onnx", "percentile", ort_percentile_calibrator, count)
        if "memory" in arguments.only:
            for format in ("litert", "onnx"):
                memory(subjects[-1], format, arguments.samples)
        if "cached" in arguments.only:
            cached_run(subjects[-1])


if __name__ == "__main__":
    main()
