"""The five cases of docs/cases.md: what the gate catches, and what the defaults cure.

    python -m benchmarks.cases IMAGES [--only CASE ...]

IMAGES holds ImageNet pictures in `calibration/`, and `evaluation.txt` with a path and a class index
on each line. Stages may come from the store, and timings never do. Each run's own output goes to
standard error.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import gatecast
from gatecast.commands.output.result import print_result
from gatecast.config.runtime import RuntimeChoices
from gatecast.measuring.placement import place
from gatecast.monitor import Monitor
from gatecast.system import telemetry
from gatecast.workers.toolchains import Toolchain
from gatecast.workers.workspace import Workspace
from gatecast.workflows.compare import compare
from gatecast_stages.litert.flatbuffer import Flatbuffer

ROOT = Path(__file__).parents[1]
CONFIGS, DEMO = ROOT / "configs" / "cases", ROOT / ".demo" / "cases"
CATCH = "gate.repair=false"
OFFLINE = ("unshare", "-rn")


@dataclass
class Bench:
    images: Path
    out: Path

    def run(self, name, *overrides, **options):
        """A nightly run takes its timings afresh."""
        keys = (*overrides, "retries=0", "regression.mode=off")
        config = CONFIGS / f"{name}.yaml"
        result = gatecast.run(config, self.out, overrides=keys, nightly=True, **options)
        print_result(result, lambda target: ["gatecast", "run", str(config)], stderr=True)
        return result.builds[0]

    def cure(self, name, *overrides):
        return cured(self.run(name, *overrides))


class NotCuredError(Exception):
    pass


def cured(build):
    if build.status != "passed":
        raise NotCuredError(build.message)
    return build


def efficientnet(bench):
    labelled = bench.images / "evaluation.txt"
    data = (f"data.calibration={bench.images / 'calibration'}", f"data.evaluation={labelled}")
    slow = bench.run("efficientnet", *data, CATCH, "targets=[litert-dynamic: {via: pt2e}]")
    yield "caught", slow.message
    build = bench.cure("efficientnet", *data, "targets=[mediapipe-int8]")
    top1 = build.decisive.fidelity["scores"]["top1"]
    yield "cured", f"{speed_up(slow.candidate, build.artifact, 2.7)} as fast as the PT2E model"
    yield "cured", f"top-1 {top1['candidate']:.1%}, against {top1['baseline']:.1%} in float"
    rows = [line.rsplit(maxsplit=1) for line in labelled.read_text().splitlines()]
    if (found := in_mediapipe(build.artifact, [bench.images / path for path, _ in rows])) is None:
        yield "cured", "MediaPipe was not run, since the network cannot be cut off here"
        return
    labels = build.artifact.with_name("labels.txt").read_text().splitlines()
    names = (line.split(maxsplit=1)[1] for line in found)
    right = sum(name == labels[int(index)] for name, (_, index) in zip(names, rows, strict=True))
    yield "cured", f"MediaPipe's ImageClassifier gives the right label for {right} of {len(rows)}"


def reidentification(bench):
    yield "caught", bench.run("reidentification", CATCH, "gate.max_ratio=0.55").message
    build, plain = bench.cure("reidentification"), bench.out / "plain.onnx"
    names = ("--inputs", "images:0", "--outputs", "output:0")
    tf2onnx = ("-m", "tf2onnx.convert", "--graphdef", DEMO / "mars.pb", "--output", plain)
    output_of(Toolchain("tensorflow").python, *tf2onnx, *names)
    cosine = build.decisive.fidelity["outputs"]["output"]["cosine"]
    yield "cured", f"{speed_up(plain, build.artifact, 2.2)} as fast as tf2onnx's float model"
    yield "cured", f"cosine {cosine:.4f}, with {interface(build)}"


def calibration(bench):
    command = ("run", CONFIGS / "calibration.yaml", "--out", bench.out, "--no-cache", "--json")
    done = subprocess.run([sys.executable, "-m", "gatecast", *command], capture_output=True)
    print(shown := done.stderr.decode(), file=sys.stderr)
    yield "caught", next((line for line in shown.splitlines() if " s left" in line), "no progress")
    build = cured(gatecast.Result.model_validate_json(done.stdout).builds[0])
    ours = next(stage for stage in build.stages if stage.id == "calibrate")
    python = Toolchain("tensorflow").python
    theirs = peer(python, "tflite_converter", DEMO / "mobilenet", DEMO / "frames.txt")
    times = f"{ours.seconds:.1f} s, against {theirs:.1f} s in TFLiteConverter"
    yield "cured", f"{ours.facts['samples']} pictures in {times}: {theirs / ours.seconds:.1f}x"
    yield "cured", f"tensors of {', '.join(sorted(dtypes(build.artifact)))}. {interface(build)}"


def text_lines(bench):
    slow = bench.run("text-lines", CATCH, "gate.runtime.delegate=false")
    yield "caught", slow.message
    if diagnosis := slow.decisive.diagnosis:
        pairs = (pair for pair in diagnosis.op_types if pair.after)
        added = (f"{pair.after.type} {pair.added_ms:+.2f} ms" for pair in pairs)
        yield "caught", f"added: {', '.join(added)}"
    build = bench.cure("text-lines")
    yield "cured", f"{speed_up(DEMO / 'lines.pb', build.artifact, 2)} as fast as TensorFlow"
    kept, trained = kept_ranges(bench.cure("text-lines-fake-quant").artifact, DEMO)
    yield "cured", f"the fake-quant copy keeps {kept} of its {trained} ranges"


def dynamic_batch(bench):
    start = time.perf_counter()
    slow = bench.run("dynamic-batch", CATCH, cache=False)
    yield "caught", f"in {time.perf_counter() - start:.0f} s: {slow.message}"
    for trial in slow.decisive.diagnosis.counterfactuals if slow.decisive.diagnosis else ():
        yield "caught", trial.finding
    published = bench.cure("dynamic-batch", "gate.runtime={}").artifact.parent
    for batch in (1, 32):
        call = peer(sys.executable, "essentia_predict", DEMO / "essentia", published, batch)
        yield "cured", f"Essentia loads it and runs batch {call['rows']} in {call['seconds']:.2f} s"


def depthwise_conv1d(bench):
    yield "caught", (slow := bench.run("depthwise-conv1d", CATCH)).message
    build = bench.cure("depthwise-conv1d")
    yield "cured", f"{speed_up(slow.candidate, build.artifact, 10)} as fast as onnx-tf's"


CASES = {
    case.__name__.replace("_", "-"): case
    for case in (
        efficientnet, reidentification, calibration, text_lines, dynamic_batch, depthwise_conv1d,
    )
}  # fmt: skip


def speed_up(slow, fast, target):
    """The gate times both in turn, until it can tell on which side of the target they are."""
    if not slow:
        return "not measured:"
    gate = {"max_ratio": 1 / target, "outputs": "off", "reproducer": "off"}
    return " and ".join(
        f"{1 / t.ratio:.2f}x{t.condition} ({t.candidate_ms:.3g} against {t.baseline_ms:.3g} ms)"
        for t in compare(slow, fast, gate).timings
    )


def interface(build):
    manifest = json.loads(build.artifact.with_name("manifest.json").read_text())
    ends = (specs[0] for specs in manifest["model"]["signature"].values())
    return " to ".join(f"{end['dtype']}[{', '.join(map(str, end['shape']))}]" for end in ends)


def dtypes(path):
    model = Flatbuffer.read(path)
    return {model.dtype(index) for op in model.ops for index in (*op.inputs, *op.outputs)}


def kept_ranges(path, folder):
    """How many of the trained ranges are the range of an int8 activation, and of how many."""
    model = Flatbuffer.read(path)
    computed = (index for op in model.ops for index in op.outputs if model.dtype(index) == "int8")
    spans = [255 * model.tensors[index].quantization.scale[0] for index in computed]
    trained = json.loads((folder / "lines-ranges.json").read_text())
    kept = (any(abs(span / (high - low) - 1) < 1e-4 for span in spans) for low, high in trained)
    return sum(kept), len(trained)


def in_mediapipe(model, pictures):
    """What the package's own script prints. MediaPipe would report its use, so it runs offline."""
    if subprocess.run(" ".join([*OFFLINE, "true"]), shell=True, capture_output=True).returncode:
        return None
    with Workspace(model.parent, Monitor()) as workspace:
        toolchain = place(
            workspace, "litert", RuntimeChoices(mediapipe="image-classifier")
        ).toolchain
    toolchain.install(Monitor().note)
    script = model.with_name("usage_mediapipe.py")
    return output_of(*OFFLINE, toolchain.python, script, *pictures).splitlines()


def peer(python, *arguments):
    script = Path(__file__).with_name("case_peers.py")
    return json.loads(output_of(python, "-P", script, *arguments).splitlines()[-1])


def output_of(*command):
    environment = os.environ | telemetry.OFF
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    if done.returncode:
        raise RuntimeError(f"{command[:3]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("images", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--prepared", action="store_true", help="prepare.py has already run")
    arguments = parser.parse_args()
    if not arguments.prepared:
        output_of(sys.executable, CONFIGS / "prepare.py")
    print("| case | | result |\n|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.images.absolute(), Path(folder))
        for name in arguments.only:
            try:
                for column, text in CASES[name](bench):
                    print(f"| {name} | {column} | {text} |", flush=True)
            except NotCuredError as error:
                print(f"| {name} | not cured | {error} |", flush=True)


if __name__ == "__main__":
    main()
