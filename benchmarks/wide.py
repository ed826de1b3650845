"""Times all that a user calls, with each run split into its parts, and Olive beside it.

    python -m benchmarks.wide IMAGES WORK [--only PART ...] [--rounds N]

IMAGES is a folder of at least 128 photographs. WORK keeps Olive's environment.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.olive_peer import Olive
from benchmarks.wide_models import ANY_SPEED, SAMPLES, exported, tiny
from benchmarks.wide_runs import HEADINGS, Bench, median, row, show_total
from benchmarks.wide_targets import everywhere, larger
from gatecast.system import telemetry
from gatecast_stages.artifact import ImageSteps
from gatecast_stages.messages.feed import Feed
from gatecast_stages.samples.listing import list_data
from gatecast_stages.samples.stream import Samples
from tests.gatecast.orchestration.site import serving
from tests.support.models import LiteRtBuilder, OnnxBuilder
from tests.support.project import Project

AGAINST_OLIVE = "timm:resnet18.a1_in1k"
USUAL = "timm:mobilenetv2_100.ra_in1k"
LARGE = "timm:resnet50.a1_in1k"
"""Thirteen times the usual model's arithmetic, and seven times its weights."""
OTHER = "timm:regnety_002.pycls_in1k"
MODES = ("", "-int8", "-dynamic", "-weight-only", "-float16")
MANY_PICTURES = 20_000
BLOCKS = 25
_TORCH_MODEL = """
import torch
from torch import nn

def build():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 32, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(32, 10))
"""


def commands(bench, _):
    bench.run(**tiny(bench, "onnx", "onnx-int8"))
    quick = {
        ("--help",): "target: under 0.3",
        ("check", "model.yaml"): "target: under 0.5",
        ("schema",): "",
        ("history",): "",
        ("cache",): "",
    }
    for arguments, target in quick.items():
        seconds = statistics.median(bench.command(*arguments) for _ in range(5))
        show_total(f"`gatecast {arguments[0]}`", seconds, target)
    for arguments in (("init", "tiny.onnx"), ("compare", "tiny.onnx", "tiny.onnx")):
        show_total(f"`gatecast {arguments[0]}`, tiny", bench.command(*arguments))


def install(bench, _):
    bench.write(**tiny(bench, "onnx", "onnx-int8"))
    bench.empty_the_store(installed=False)
    bench.again().show("tiny, `onnx-int8`, with no toolchain yet", "packages in uv's cache")


def features(bench, _):
    for format in ("onnx", "litert"):
        targets = [f"{format}{mode}" for mode in MODES]
        bench.run(**tiny(bench, format, *targets)).show(f"tiny, all five `{format}` targets")
    packaged = {"mediapipe-int8": {"archive": True}}
    bench.run(**tiny(bench, "litert", "mediapipe", packaged)).show("tiny, both `mediapipe` targets")
    bench.run(**tiny(bench, "onnx", "saved-model", "litert")).show(
        "tiny, ONNX to SavedModel and LiteRT"
    )
    bench.run(**tiny(bench, "litert", "onnx")).show("tiny, LiteRT to ONNX")
    (bench.folder / "net.py").write_text(_TORCH_MODEL)
    source = {"model": "python:net.py:build", "inputs": {"x": {"shape": [1, 3, 32, 32]}}}
    for target in ("onnx", "litert"):
        bench.run(**tiny(bench, "onnx", target) | source).show(f"tiny, PyTorch to `{target}`")


def interfaces(bench, _):
    config = tiny(bench, "onnx", *(f"onnx{mode}" for mode in MODES))
    bench.write(**config)

    bench.twice("five targets, command line")
    bench.twice("five targets, Python API", from_python=True)
    with serving(Project(bench.folder), "model.yaml") as site:
        bench.twice_deployed("five targets", site)
        bench.twice("five targets, command line reporting to Prefect", PREFECT_API_URL=site.url)


def sizes(bench, _):
    bench.run(**tiny(bench, "onnx", "onnx-int8")).show("tiny, `onnx-int8`")
    data = {"calibration": bench.photographs(SAMPLES)}
    for name, model in (("usual", USUAL), ("ten times larger", LARGE), ("another family", OTHER)):
        run = bench.run(model=model, data=data, targets=["onnx-int8"])
        run.show(f"{name}: `{model}`, `onnx-int8`")


def data(bench, _):
    source, image = exported(bench, USUAL)[:2]
    runs = []
    for count in (len(bench.pictures), 10 * len(bench.pictures)):
        given = {"calibration": bench.photographs(count), "image": image}
        bench.write(model=source, data=given, targets=["onnx-int8"], gate={"repair": False})
        bench.empty_the_store()
        runs.append(run := bench.again(memory=True))
        notes = [f"peak {run.peak_bytes / 1e6:.0f} MB", *_growth(runs)]
        run.show(f"usual from ONNX, no repairs, {count} pictures", *notes)


def ops(bench, _):
    """With pinned repairs and any accuracy allowed, so that both sizes take the same steps."""
    loose = {**ANY_SPEED, "min_cosine": 0, "min_agreement": 0}
    searches = {"no search": [], "with the search": ["recover-accuracy"]}
    for format, (search, repairs) in product(("onnx", "litert"), searches.items()):
        runs, gate = [], {**loose, "repairs": repairs}
        for blocks in (BLOCKS, 10 * BLOCKS):
            config = tiny(bench, format, f"{format}-int8")
            runs.append(
                run := bench.run(**config | {"model": _deep(bench, format, blocks), "gate": gate})
            )
            run.show(f"{4 * blocks} ops, `{format}-int8`, {search}", *_growth(runs))


def cached(bench, _):
    (folder := bench.folder / "many").mkdir()
    random = np.random.default_rng(0)
    for number in range(MANY_PICTURES):
        Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8)).save(
            folder / f"{number}.jpg"
        )
    what = f"tiny, {MANY_PICTURES:,} pictures"
    data = {"calibration": folder, "image": "0..1"}
    bench.run(**tiny(bench, "onnx", "onnx-int8") | {"data": data}).show(what)
    runs = [bench.again() for _ in range(3)]
    assert all(stage["cached"] for run in runs for stage in run.result["builds"][0]["stages"])
    median(runs).show(f"{what}, cached", "target: under 2")


def olive(bench, options):
    peer, pictures = Olive(options.work), bench.photographs(SAMPLES)
    file, image, signature = exported(bench, AGAINST_OLIVE)
    feed = Feed(inputs=signature.inputs, path=pictures, image=ImageSteps(**image))
    np.save(samples := bench.folder / "samples.npy", [e.load()[0][0] for e in Samples(feed)])
    for name, model, target in (("PyTorch", AGAINST_OLIVE, 1), ("ONNX", file, 2)):
        ours, theirs, given = [], [], {"calibration": pictures, "image": image}
        for _ in range(options.rounds):
            ours.append(bench.run(model=model, data=given, targets=["onnx-int8"]))
            start = time.perf_counter()
            peer.quantize(model, samples, signature.inputs[0].name, bench.folder / "olive")
            theirs.append(time.perf_counter() - start)
            shutil.rmtree(bench.folder / "olive")
        run, seconds = median(ours), statistics.median_high(theirs)
        speed = f"{seconds / run.seconds:.2f} times Olive's speed, target: {target}"
        run.show(f"ResNet-18 from {name}, `onnx-int8`", speed)
        show_total(f"ResNet-18 from {name}, Olive", seconds)


def _deep(bench, format, blocks, width=16):
    """Each block is a convolution, a ReLU, a small factor and a sum, so values stay in range."""
    factor = np.array([1 / blocks], np.float32)
    if format == "onnx":
        net = OnnxBuilder(1, 3, 16, 16)
        x = net.conv(net.input, 3, width)
        for _ in range(blocks):
            x = net.op("Add", x, net.op("Mul", net.op("Relu", net.conv(x, width, width)), factor))
        return net.save(bench.folder / "deep.onnx", net.head(x, width), 1, 10)
    net = LiteRtBuilder(1, 16, 16, 3)
    x = net.conv(net.input, width)
    for _ in range(blocks):
        x = net.op("ADD", x, net.op("MUL", net.op("RELU", net.conv(x, width)), factor))
    return net.save(bench.folder / "deep.tflite", net.head(x))


def _growth(runs):
    return (
        [f"{runs[1].working / runs[0].working:.1f} times the work, target: 12"] if runs[1:] else []
    )


PARTS = (
    commands,
    install,
    features,
    interfaces,
    everywhere,
    larger,
    sizes,
    data,
    ops,
    cached,
    olive,
)


def main():
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("images", type=lambda text: Path(text).absolute())
    parser.add_argument("work", type=lambda text: Path(text).absolute())
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=1, help="of the comparison with Olive")
    options = parser.parse_args()
    os.environ.update(telemetry.OFF)
    os.environ.pop("PREFECT_API_URL", None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PREFECT_HOME"] = f"{folder}/prefect"
        pictures = shutil.copytree(options.images, Path(folder, "pictures"))  # To a local disk.
        bench = Bench(Path(folder), [row.path for row in list_data(pictures).rows])
        row(*HEADINGS)
        row(*["---"] * len(HEADINGS))
        for name in options.only:
            parts[name](bench, options)


if __name__ == "__main__":
    main()
