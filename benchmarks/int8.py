"""gatecast's int8 models beside Olive's and ai-edge-quantizer's, all with default settings.

    python -m benchmarks.int8 IMAGES WORK [--models NAME ...] [--held-out]

IMAGES holds `calibration/` and `evaluation.txt`. Every tool starts from the same float file and the
same calibration pictures. None of them sees the evaluation pictures, which are scored here.
WORK keeps the float models and the peers'. The store keeps gatecast's, unless --no-cache is given.
"""

import argparse
import json
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import gatecast
from benchmarks.olive_peer import Olive
from benchmarks.stock_peers import ai_edge_peer
from gatecast.system.hashing import digest_path
from gatecast.system.quiet_lock import quietly
from gatecast_stages.artifact import ImageSteps, Signature
from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.inference.parallel import map_with_runners
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.samples.stream import Samples

TUNED_ON = (
    "resnet18.a1_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0.ra_in1k",
    "efficientnet_b3.ra2_in1k",
)
HELD_OUT = (
    "regnety_002.pycls_in1k",
    "inception_v3.tv_in1k",
    "deit_tiny_patch16_224.fb_in1k",
    "densenet121.ra_in1k",
    "convnext_atto.d2_in1k",
)
TARGETS = ("onnx-int8", "litert-int8", "litert-dynamic")
ROUNDS = 15


@dataclass
class Row:
    model: str
    target: str
    status: str
    seconds: float
    ms: list[float]
    """Of the float model, of gatecast's and of the peer's. Likewise `top1`."""
    top1: list[float]

    @property
    def over_float(self):
        return self.ms[0] / self.ms[1]

    @property
    def over_peer(self):
        return self.ms[2] / self.ms[1]


class Subject:
    def __init__(self, name, images, work):
        self.name, self.images, self.folder = name, images, work / name
        self.folder.mkdir(parents=True, exist_ok=True)
        latest = {
            format: self.folder / "float" / format / "latest" for format in ("onnx", "litert")
        }
        if not all(folder.exists() for folder in latest.values()):
            config = {"model": f"timm:{name}", "targets": list(latest), "gate": {"latency": "off"}}
            result = self.build("float", config, cache=True)
            assert result.status == "passed", [build.message for build in result.builds]
        self.floats = {f: folder / format_named(f).filename for f, folder in latest.items()}
        manifest = json.loads(self.floats["onnx"].with_name("manifest.json").read_text())
        self.image = manifest["image"]
        inputs = Signature(**manifest["model"]["signature"]).inputs
        self.input_name = inputs[0].name
        steps = ImageSteps(**self.image)
        self.calibration = Samples(Feed(inputs=inputs, path=images / "calibration", image=steps))
        labelled = Feed(inputs=inputs, path=images / "evaluation.txt", image=steps, labelled=True)
        self.evaluation = [(entry.load(), entry.label) for entry in Samples(labelled)]

    def build(self, name, config, cache):
        path = self.folder / f"{name}.yaml"
        data = {"calibration": str(self.images / "calibration"), **config.get("data", {})}
        path.write_text(json.dumps({**config, "data": data}))
        return gatecast.run(path, self.folder, cache=cache)

    def timed_build(self, target, source, cache, options=None):
        config = {
            "model": str(source),
            "targets": [{target: options}],
            "data": {"image": self.image},
        }
        start = time.perf_counter()
        (build,) = self.build(target, config, cache).builds
        seconds = time.perf_counter() - start
        (self.folder / f"{target}.json").write_text(build.model_dump_json(indent=1))
        return build, seconds

    def measure(self, target, cache):
        source = self.floats[target.partition("-")[0]]
        build, seconds = self.timed_build(target, source, cache)
        assert build.status != "error", build.message
        paths = (source, build.artifact or build.candidate, self.peer(target))
        top1 = list(map(self.top1, paths))
        return Row(self.name, target, build.status, seconds, self.times(paths), top1)

    def times(self, paths):
        """Gives the milliseconds of each model, from the same alternating rounds."""
        runners, sample = list(map(runner_of, paths)), self.evaluation[0][0]

        def measure():
            return [[min(each.time(sample, 3)) for each in runners] for _ in range(ROUNDS)]

        return list(1000 * np.median(quietly(measure, print, 3600), axis=0))

    def peer(self, target):
        format = target.partition("-")[0]
        source = self.floats[format]
        path = self.folder / f"peer-{target}{source.suffix}"
        if not path.exists():
            (self.olive if format == "onnx" else self.ai_edge_quantizer)(source, target, path)
        return path

    def top1(self, path):
        def is_right(runner, example):
            return runner.run(example[0])[0].argmax() == example[1]

        files = (path, path.with_suffix(".bin")) if path.suffix == ".xml" else (path,)
        kept = self.folder / f"top1-{'-'.join(map(digest_path, files))}"
        if not kept.exists():
            hits = list(map_with_runners(is_right, runner_of(path), self.evaluation))
            kept.write_text(str(100 * np.mean(hits)))
        return float(kept.read_text())

    def olive(self, source, target, destination):
        samples, output = self.folder / "calibration.npy", self.folder / "olive"
        np.save(samples, [entry.load()[0][0] for entry in self.calibration])
        peer = Olive(self.folder.parent)
        peer.quantize(source.resolve(), samples, self.input_name, output).rename(destination)
        samples.unlink()

    def ai_edge_quantizer(self, source, target, destination):
        calls = [entry.load() for entry in self.calibration] if target == "litert-int8" else []
        ai_edge_peer(source, calls, destination)


def runner_of(path):
    format = format_named({".onnx": "onnx", ".tflite": "litert", ".xml": "openvino"}[path.suffix])
    return resolve(format.runner)(path, RuntimeSettings())


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("images", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--models", nargs="+", default=TUNED_ON, help="timm names")
    parser.add_argument("--held-out", dest="models", action="store_const", const=HELD_OUT)
    parser.add_argument("--targets", nargs="*", choices=TARGETS, default=TARGETS)
    parser.add_argument("--no-cache", action="store_true", help="time gatecast's builds too")
    arguments = parser.parse_args()
    headings = ("model", "target", "status", "against float", "against the peer")
    print_row(*headings, "top-1: float", "gatecast", "peer", "build")
    print_row(*["---"] * 9)
    rows = []
    for name in arguments.models:
        subject = Subject(name, arguments.images.absolute(), arguments.work.absolute())
        for target in arguments.targets:
            rows.append(row := subject.measure(target, not arguments.no_cache))
            speeds = (f"{speed:.2f}x" for speed in (row.over_float, row.over_peer))
            top1 = (f"{score:.1f}" for score in row.top1)
            print_row(name, target, row.status, *speeds, *top1, f"{row.seconds:.0f} s")
    for target in arguments.targets:
        own = [row for row in rows if row.target == target]
        over_float = statistics.geometric_mean(row.over_float for row in own)
        over_peer = statistics.geometric_mean(row.over_peer for row in own)
        top1 = (f"{score:.1f}" for score in np.mean([row.top1 for row in own], axis=0))
        print_row("mean", target, "", f"{over_float:.2f}x", f"{over_peer:.2f}x", *top1, "")


if __name__ == "__main__":
    main()
