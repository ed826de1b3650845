"""The genai targets beside onnxruntime-genai's own builder, on one thread.

    python -m benchmarks.generation MODEL CALIBRATION EVALUATION [--bits 8 4] [--no-compare]

MODEL is a hub's repo, such as HuggingFaceTB/SmolLM2-135M-Instruct or openai/whisper-tiny. For a
language model both files hold text. For Whisper, CALIBRATION is a folder of WAV files, and
EVALUATION a table of others with their transcripts. No build sees EVALUATION.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import gatecast
from gatecast.commands.output.progress import TerminalMonitor
from gatecast.system import telemetry
from gatecast.workers.toolchains import Toolchain
from gatecast.workflows.compare import compare
from gatecast.workflows.run import run_plan
from gatecast_stages.samples.evaluation import list_evaluation

PEER = Path(__file__).with_name("generation_peer.py")
COLUMNS = ("model", "perplexity or WER", "against float", "first token", "tokens a second")
COLUMNS += ("speed against float", "size", "build", "verdict")


def built(arguments, bits, folder):
    """Gives the model, the seconds that its whole run took, and the verdict."""
    target, start = f"genai-int{bits}", time.monotonic()
    plan = gatecast.load(
        f"hf:{arguments.model}", arguments.set, [target], data=arguments.calibration
    )
    (build,) = run_plan(plan, folder / "out", TerminalMonitor(), True, False).builds
    if not (model := build.artifact or build.candidate):
        raise SystemExit(build.message)
    cached = " (partly cached)" if any(stage.cached for stage in build.stages) else ""
    return str(model), f"{time.monotonic() - start:.0f} s{cached}", build.message


def measured(arguments, ours, folder):
    """Has the builder make its own models, and measures all of them with the runtime alone."""
    listing = list_evaluation(arguments.evaluation, None, None)
    truth, precisions = listing.truth, ["fp32", *(f"int{bits}" for bits in arguments.bits)]
    job = {
        "model": arguments.model,
        "build": {precision: str(folder / precision) for precision in precisions},
        "ours": ours,
        "text": "\n".join(line for row in listing.rows for line in row.text),
        "tokens": arguments.tokens,
        "clips": truth and list(zip(truth.samples, truth.values, strict=True)),
    }
    (file := folder / "job.json").write_text(json.dumps(job), "utf-8")
    with (folder / "peer.log").open("w") as log:
        command, environment = (
            [Toolchain("genai").python, "-P", PEER, file],
            os.environ | telemetry.OFF,
        )
        done = subprocess.run(command, stdout=log, stderr=log, env=environment)
    if done.returncode:
        raise SystemExit((folder / "peer.log").read_text()[-2000:])
    return json.loads(file.read_bytes())


def show(figures, builds, speech):
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    base = figures["builder fp32"]
    for name, one in figures.items():
        score, old = one["score"], base["score"]
        quality = (f"{score:.1%}", f"{100 * (score - old):+.1f} points")
        cells = (
            name,
            *(quality if speech else (f"{score:.2f}", f"{score / old - 1:+.1%}")),
            f"{1000 * one['first']:.0f} ms",
            f"{one['rate']:.0f}",
            f"{base['whole'] / one['whole']:.2f}x",
            f"{one['bytes'] / 1e6:.0f} MB",
            *builds.get(name, ("", "", ""))[1:],
        )
        print(f"| {' | '.join(cells)} |")
    for name in builds:
        one, peer = figures[name], figures[name.replace("genai-", "builder ")]
        print(
            f"{name} has {one['rate'] / peer['rate']:.2f} times the builder's tokens a second, "
            f"and {one['bytes'] / peer['bytes']:.2f} times its size."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("calibration", type=Path)
    parser.add_argument("evaluation", type=Path)
    parser.add_argument("--bits", nargs="+", type=int, choices=(8, 4), default=(8, 4))
    parser.add_argument("--tokens", type=int, default=4096, help="how many perplexity is taken on")
    parser.add_argument("--set", action="append", default=[], help="as for gatecast run")
    parser.add_argument("--no-compare", action="store_true", help="skip the builder's int4")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        builds = {f"genai-int{bits}": built(arguments, bits, folder) for bits in arguments.bits}
        figures = measured(arguments, {name: build[0] for name, build in builds.items()}, folder)
        show(figures, builds, bool(list_evaluation(arguments.evaluation, None, None).truth))
        if 4 in arguments.bits and not arguments.no_compare:
            row = compare(
                folder / "fp32", folder / "int4", {"reproducer": "off"}, arguments.evaluation
            )
            print(f"The builder's int4, given to compare: {row.verdict}. {row.cause or ''}")


if __name__ == "__main__":
    main()
