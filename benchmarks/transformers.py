"""`onnx-dynamic` against float and against ONNX Runtime's own quantizer, on the four examples.

    python -m benchmarks.transformers IMAGES [--models NAME ...]

The three models are timed in alternating rounds, at batch 1, one thread and 128 tokens.

The peer quantizes `MatMul` alone, in a float model that has none of the repairs. Each speed is the
median ratio to that model. IMAGES is a folder of photographs for the ViT.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
from onnxruntime.quantization import quantize_dynamic

from gatecast.config.project import load
from gatecast.engine.source import load_source
from gatecast.engine.toolchains import open_workspace
from gatecast.monitor import Monitor
from gatecast.planning.plan import make_plan
from gatecast.workflows.run import run_plan
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.onnx.runner import OnnxRunner
from gatecast_stages.samples.stream import Samples

CONFIGS = Path(__file__).parents[1] / "configs"
MODELS = ("minilm", "distilbert-sst2", "vit", "whisper-tiny-encoder")
SAMPLES = 4
ROUNDS = 9
SECONDS = 3


def speedups(runners, inputs):
    """Of each later runner over the first: the median over rounds."""
    rounds = []
    while len(rounds) < ROUNDS or np.sum(rounds) < SECONDS:
        rounds.append([runner.time(inputs, 1)[0] for runner in runners])
    return np.median(np.divide(np.array(rounds)[:, :1], np.array(rounds)[:, 1:]), axis=0)


def cosines(runners, entries):
    """Of each later runner's first output with the first runner's: the mean over samples."""
    found = []
    for entry in entries:
        outputs = np.array([runner.run(entry.load())[0].ravel() for runner in runners], float)
        outputs /= np.linalg.norm(outputs, axis=1, keepdims=True)
        found.append(outputs[1:] @ outputs[0])
    return np.mean(found, axis=0)


def compare(name, images, folder):
    overrides = ["targets=[onnx, onnx-dynamic]"]
    overrides += [f"data.calibration={images.absolute()}", "gate.samples=16"] * (name == "vit")
    plan = make_plan(load(CONFIGS / f"{name}.yaml", overrides))
    plain, dynamic = run_plan(plan, folder, Monitor(), True, False).builds
    with open_workspace(plan, Monitor()) as workspace:
        samples = Samples(load_source(plan, workspace).feeds.calibration)
    stock = folder / "stock.onnx"
    quantize_dynamic(plain.artifact, stock, op_types_to_quantize=["MatMul"])
    paths = (plain.artifact, stock, dynamic.artifact or dynamic.candidate)
    runners = [OnnxRunner(path, RuntimeSettings()) for path in paths]
    close = cosines(runners, samples.held_aside(SAMPLES))
    faster = speedups(runners, samples.sized({"batch": 1, "sequence": 128}).load())
    repairs = ", ".join(repair for stage in dynamic.stages for repair in stage.repairs)
    cells = (f"{speed:.2f}x, {cosine:.3f}" for speed, cosine in zip(faster, close, strict=True))
    print(f"| {name} | {' | '.join(cells)} | {dynamic.status} | {repairs} |", flush=True)
    return faster


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of photographs, for the ViT")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    arguments = parser.parse_args()
    print("| model | quantize_dynamic: speed, cosine | gatecast | verdict | repairs |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        rows = [compare(name, arguments.images, Path(folder)) for name in arguments.models]
    means = (f"{statistics.geometric_mean(column):.2f}x" for column in zip(*rows, strict=True))
    print(f"| geometric mean | {' | '.join(means)} | | |")


if __name__ == "__main__":
    main()
