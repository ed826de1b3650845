"""gatecast against the bare converters: time on each route, calibration, and a SavedModel's speed.

    python -m benchmarks.conversions IMAGES [--only routes calibration transposes] [--samples N]

The models have seeded weights, so nothing is downloaded.

Each route runs in a fresh process, and both sides include their imports. TFLiteConverter's
calibration is timed from its first request for a sample to its last, and gatecast's over its whole
stage, on all cores. The SavedModels are timed in the gate's alternating rounds at batch 1.
"""

import argparse
import itertools
import os
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

from PIL import Image

import gatecast
from benchmarks import bare_converters
from gatecast.monitor import Monitor
from gatecast.system import telemetry
from gatecast.system.home import home
from gatecast.workers.toolchains import Toolchain
from gatecast.workflows import compare

PYTORCH = (
    f"model: python:{bare_converters.__file__}:efficientnet\n"
    f"inputs: {{x: {{shape: {list(bare_converters.SHAPE)}}}}}"
)
ROUTES = {
    ("pytorch", "onnx"): "torch",
    ("pytorch", "litert"): "torch",
    ("saved-model", "onnx"): "tensorflow",
    ("saved-model", "litert"): "tensorflow",
    ("litert", "onnx"): "tensorflow",
    ("onnx", "saved-model"): "onnx-tf",
}
"""Each with the toolchain of its converter. Longer routes are chains of these."""
FILES = {"saved-model": "saved_model", "onnx": "model.onnx", "litert": "model.tflite"}


class GateClock(Monitor):
    seconds = 0.0

    def perform(self, name, work):
        start = time.perf_counter()
        try:
            return work()
        finally:
            self.seconds += time.perf_counter() - start if name.endswith(" gate") else 0


def bare(toolchain, function, source, destination):
    """The seconds that a fresh process takes, its imports included."""
    Toolchain(toolchain).install(print)
    command = [Toolchain(toolchain).python, "-P", bare_converters.__file__, function]
    start = time.perf_counter()
    done = subprocess.run(
        [*command, source, destination], capture_output=True, env=os.environ | telemetry.OFF
    )
    if done.returncode:
        raise SystemExit(f"{function} failed:\n{done.stderr.decode()[-2000:]}")
    return time.perf_counter() - start


def ours(folder, config):
    """The build, and the seconds of the whole run without its gates."""
    (path := folder / "model.yaml").write_text(f"{config}\ngate: {{latency: off, outputs: off}}")
    clock, start = GateClock(), time.perf_counter()
    (build,) = gatecast.run(path, tempfile.mkdtemp(dir=folder), cache=False, monitor=clock).builds
    seconds = time.perf_counter() - start - clock.seconds
    if build.status != "passed":
        raise SystemExit(build.message)
    return build, seconds


def source(folder, format):
    path = folder / FILES[format]
    if path.exists():
        return path
    if format == "saved-model":
        bare("tensorflow", "make_saved_model", "", path)
    elif format == "onnx":
        bare("torch", "make_onnx", "", path)
    else:
        return converted(folder, "saved-model", "litert")[0]
    return path


@cache
def converted(folder, start, goal):
    """The bare converter's output, and its seconds."""
    function = f"{start}_to_{goal}".replace("-", "_")
    model = "" if start == "pytorch" else source(folder, start)
    destination = folder / f"bare-{start}-{FILES[goal]}"
    return destination, bare(ROUTES[start, goal], function, model, destination)


@cache
def built(folder, start, goal):
    model, verb = PYTORCH, "export"
    if start != "pytorch":
        model, verb = f"model: {source(folder, start)}", "convert"
    return ours(folder, f"{model}\nstages: [{verb}: {{to: {goal}}}]")


def routes(folder, _):
    print("| route | bare converter | gatecast | added | ratio | within 15% or 1 s |")
    print("|---|---|---|---|---|---|")
    for start, goal in ROUTES:
        theirs, own = converted(folder, start, goal)[1], built(folder, start, goal)[1]
        within = "yes" if own - theirs <= max(1, 0.15 * theirs) else "no"
        times = f"{theirs:.1f} s | {own:.1f} s | {own - theirs:+.1f} s | {own / theirs:.2f}"
        print(f"| {start} to {goal} | {times} | {within} |", flush=True)


def calibration(folder, arguments):
    height, width, _ = bare_converters.GREY_SHAPE
    photographs = sorted(arguments.images.rglob("*.jpg"))[: arguments.samples]
    if not photographs:
        raise SystemExit(f"{arguments.images} holds no .jpg file")
    grey = [Image.open(path).convert("L").resize((width, height)) for path in photographs]
    names = [f"picture{number}.jpg" for number in range(arguments.samples)]
    for name, picture in zip(names, itertools.cycle(grey)):
        picture.save(folder / name)
    (folder / "pictures.txt").write_text("\n".join(names))
    model = source(folder, "saved-model")
    bare("tensorflow", "calibrate", model, folder / "seconds")
    theirs = float((folder / "seconds").read_text())
    stages = "stages: [convert: {to: litert}, calibrate]"
    data = "data: {calibration: pictures.txt, image: 0..1}"
    build, _ = ours(folder, f"model: {model}\n{data}\n{stages}")
    own = build.stages[-1].seconds
    print("| pictures | TFLiteConverter's calibration | gatecast's | speed-up |\n|---|---|---|---|")
    print(f"| {arguments.samples} | {theirs:.1f} s | {own:.2f} s | {theirs / own:.1f}x |")


def transposes(folder, _):
    (audio := folder / "spectrogram").mkdir()
    bare("torch", "make_spectrogram_onnx", "", audio / FILES["onnx"])
    print("| EfficientNet-B0 at batch 1 | onnx-tf's | gatecast's | speed-up | transposes left |")
    print("|---|---|---|---|---|")
    for shape, place in (("[batch, 1, 128, 96]", audio), ("[1, 3, 224, 224]", folder)):
        theirs = converted(place, "onnx", "saved-model")[0]
        own = built(place, "onnx", "saved-model")[0].artifact
        # A budget that the result is near keeps the gate sampling until its interval is narrow.
        stage = compare.compare(theirs, own, {"max_ratio": 0.5, "latency": "warn"})
        if stage.verdict != "pass":
            raise SystemExit(stage.cause)
        timing, left = stage.timings[0], stage.execution.ops.get("Transpose", 0)
        times = f"{timing.baseline_ms:.1f} ms | {timing.candidate_ms:.1f} ms"
        print(f"| {shape} | {times} | {1 / timing.ratio:.2f}x | {left} |", flush=True)


def main():
    parts = {part.__name__: part for part in (routes, calibration, transposes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--samples", type=int, default=2336)
    arguments = parser.parse_args()
    for name in {"runtimes", *ROUTES.values()}:
        Toolchain(name).install(print)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "home").mkdir()
        (folder / "home" / "toolchains").symlink_to(home() / "toolchains")
        os.environ["GATECAST_HOME"] = str(folder / "home")
        for name in arguments.only:
            parts[name](folder, arguments)
            print()


if __name__ == "__main__":
    main()
