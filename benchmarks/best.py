"""gatecast's `best` beside NNCF and the other stock tools, on ten ImageNet classifiers.

    python -m benchmarks.best IMAGES WORK [--models NAME ...] [--peers all]

IMAGES and WORK are as for `benchmarks.int8`. All start from the same float ONNX file, but for
ai-edge-quantizer, which needs the LiteRT one. A model's results are all timed in the same rounds.
NNCF's speed is the better of two runs, with its float ops in float32 and in bfloat16.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np

from benchmarks.int8 import HELD_OUT, TUNED_ON, Subject, print_row
from benchmarks.stock_peers import openvino_peers, per_channel_peer

OTHERS = ("openvino-f32", "openvino-bf16", "onnxruntime", "ai-edge-quantizer")


def measure(subject, among, others, cache):
    """Gives the winner, the build's seconds, and each model's milliseconds and top-1."""
    source, folder = subject.floats["onnx"], subject.folder
    build, seconds = subject.timed_build("best", source, cache, {"among": among} if among else {})
    assert build.status == "passed", build.message

    def samples():
        return (entry.load() for entry in subject.calibration)

    paths = {"float": source, "best": build.artifact}
    peers = openvino_peers(source, samples(), folder, folder.parent)
    paths |= {name: path for name, path in peers.items() if others or name.startswith("nncf")}
    if others:
        paths["onnxruntime"] = per_channel_peer(source, samples(), [subject.input_name], folder)
        paths["ai-edge-quantizer"] = subject.peer("litert-int8")
    ms = dict(zip(paths, subject.times(paths.values()), strict=True))
    nncf = min(("nncf-f32", "nncf-bf16"), key=ms.get)
    shown = {name: name for name in ("float", "best", *others)} | {"nncf": nncf}
    figures = {name: (ms[own], subject.top1(paths[own])) for name, own in shown.items()}
    return build.candidates[0].target, seconds, figures


def cells(rows, others):
    """Gives the geometric mean of speeds, and the mean top-1, over these models' figures."""

    def speed(name, against):
        return f"{statistics.geometric_mean(row[against][0] / row[name][0] for row in rows):.2f}x"

    def top1(name):
        return f"{np.mean([row[name][1] for row in rows]):.1f}"

    own = (speed("best", "float"), speed("best", "nncf"), *map(top1, ("float", "best", "nncf")))
    return (*own, *(f"{speed(name, 'float')}, {top1(name)}" for name in others))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("images", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--models", nargs="+", default=TUNED_ON + HELD_OUT, help="timm names")
    parser.add_argument("--among", nargs="+", help="the formats or targets that best may try")
    parser.add_argument("--peers", choices=("nncf", "all"), default="nncf")
    parser.add_argument("--no-cache", action="store_true", help="time gatecast's builds too")
    arguments = parser.parse_args()
    others, rows = OTHERS if arguments.peers == "all" else (), []
    headings = ("model", "winner", "against float", "against NNCF", "top-1: float", "best", "NNCF")
    print_row(*headings, *(f"{name}: against float, top-1" for name in others), "build")
    print_row(*["---"] * (len(headings) + len(others) + 1))
    for name in arguments.models:
        subject = Subject(name, arguments.images.absolute(), arguments.work.absolute())
        winner, seconds, row = measure(subject, arguments.among, others, not arguments.no_cache)
        rows.append(row)
        print_row(name, winner, *cells([row], others), f"{seconds:.0f} s")
    print_row("mean", "", *cells(rows, others), "")


if __name__ == "__main__":
    main()
