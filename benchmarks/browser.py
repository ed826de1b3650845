"""Checks the browser runtime against a plain page, which has none of gatecast's code in it.

    python -m benchmarks.browser plain MODEL...       what `compare` times, beside the page's time
    python -m benchmarks.browser copies MODEL         how often a model's copy is rejected
    python -m benchmarks.browser best IMAGES WORK     `best`, beside ONNX Runtime's own quantizer

IMAGES holds `calibration/`. `best` leaves each float model in WORK, for `plain`.
"""

import argparse
import json
import os
import shutil
import statistics
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

import gatecast
from benchmarks.int8 import TUNED_ON, print_row
from gatecast.system.quiet_lock import quietly
from gatecast.workers.web_toolchain import WebToolchain
from gatecast.workflows.compare import compare
from gatecast_stages.artifact import ImageSteps, Signature
from gatecast_stages.browser import program
from gatecast_stages.browser.site import Site
from gatecast_stages.messages.feed import Feed
from gatecast_stages.samples.stream import Samples

GATE = {"runtime": {"browser": True}}
WARM_UP_MS, ROUND_MS, ROUNDS = 3000, 250, 8
LOAD = {
    ".onnx": """
        const ort = await import("./ort.js");
        ort.env.wasm.numThreads = 1;
        const session = await ort.InferenceSession.create("model");
        const [{name, shape}] = session.inputMetadata;
        const data = noise(shape);
        globalThis.call = () => session.run({[name]: new ort.Tensor(data, shape)});""",
    ".tflite": """
        const litert = await import("./litert.js");
        await litert.loadLiteRt("./");
        const model = await litert.loadAndCompile("model", {accelerator: "wasm"});
        const [{shape}] = model.getInputDetails();
        const data = noise(shape);
        globalThis.call = async () => {
            const x = new litert.Tensor(data, shape), [y] = await model.run([x]);
            await y.data();
            x.delete();
            y.delete();
        };""",
}
NOISE = "const noise = (s) => new Float32Array(s.reduce((a, b) => a * b)).map(Math.random);"
TIME = """async (ms) => {
    const times = [], end = performance.now() + ms;
    for (let start; (start = performance.now()) < end; times.push(performance.now() - start)) {
        await call();
    }
    return times;
}"""


@contextmanager
def plain_browser():
    """Starts Chromium with its own way of compiling WebAssembly."""
    WebToolchain().install(print)
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    # It puts a socket in TMPDIR, and a socket's path must be short.
    env = {key: value for key, value in os.environ.items() if key != "TMPDIR"}
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program.find(None), args=offline, env=env)


def plain_times(*models):
    """Gives the median milliseconds of each model, from alternating rounds in a page each."""

    def measure():
        with plain_browser() as browser:
            pages = []
            for model in models:
                files = {file.name: file for file in (WebToolchain().folder / "lib").iterdir()}
                site = Site(files | {"plain.html": b"<!doctype html><body>", "model": model})
                pages.append(page := browser.new_page())
                page.goto(f"{site.url}plain.html")
                page.evaluate(f"async () => {{ {NOISE} {LOAD[model.suffix]} }}")
                page.evaluate(TIME, WARM_UP_MS)
            rounds = [[page.evaluate(TIME, ROUND_MS) for page in pages] for _ in range(ROUNDS)]
        columns = zip(*rounds, strict=True)
        return [statistics.median(ms for times in column for ms in times) for column in columns]

    return quietly(measure, print, 3600)


def against_a_plain_page(arguments):
    print_row("model", "`compare`", "a plain page", "difference")
    for model in arguments.models:
        gated, (plain,) = compare(model, model, GATE).latency_ms, plain_times(model)
        print_row(str(model), f"{gated:.1f} ms", f"{plain:.1f} ms", f"{gated / plain - 1:+.1%}")


def against_its_copy(arguments):
    verdicts, ratios = Counter(), []
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copy(arguments.model, folder))
        for _ in range(arguments.tries):
            stage = compare(arguments.model, copy, GATE | {"reproducer": "off"})
            verdicts[stage.verdict] += 1
            ratios.append(stage.ratio)
            print(dict(verdicts), f"ratios from {min(ratios):.3f} to {max(ratios):.3f}", flush=True)


def against_the_stock_choice(arguments):
    print_row("model", "winner", "its time", "ONNX float", "stock int8", "against stock", "build")
    gains, pictures = [], arguments.images.absolute() / "calibration"
    for name in arguments.models:
        (folder := arguments.work / name).mkdir(parents=True, exist_ok=True)
        config = {"model": f"timm:{name}", "data": {"calibration": str(pictures)}, "gate": GATE}
        (path := folder / "web.yaml").write_text(json.dumps(config | {"targets": ["onnx", "best"]}))
        start = time.perf_counter()
        float, best = gatecast.run(path, folder).builds
        seconds = time.perf_counter() - start
        assert float.artifact and best.artifact, (float.message, best.message)
        stock = stock_int8(float.artifact, pictures, folder / "stock.onnx")
        ms = plain_times(best.artifact, float.artifact, stock)
        gains.append(ms[2] / ms[0])
        times = (f"{one:.1f} ms" for one in ms)
        winner = manifest_of(best.artifact)["winner"]
        print_row(name, winner, *times, f"{gains[-1]:.2f}x", f"{seconds:.0f} s")
    print_row("mean", "", "", "", "", f"{statistics.geometric_mean(gains):.2f}x", "")


def stock_int8(source, pictures, destination):
    """Quantizes with ONNX Runtime's own tool, at its defaults."""
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    manifest = manifest_of(source)
    (spec,) = Signature(**manifest["model"]["signature"]).inputs
    entries = iter(
        Samples(Feed(inputs=[spec], path=pictures, image=ImageSteps(**manifest["image"])))
    )

    class Reader(CalibrationDataReader):
        def get_next(self):
            return (entry := next(entries, None)) and {spec.name: entry.load()[0]}

    if not destination.exists():
        quantize_static(Path(shutil.copy(source, destination.parent)), destination, Reader())
    return destination


def manifest_of(model):
    return json.loads(model.with_name("manifest.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    commands = parser.add_subparsers(required=True)
    plain, copies, best = map(commands.add_parser, ("plain", "copies", "best"))
    plain.add_argument("models", type=Path, nargs="+", help="with one float input of a fixed size")
    plain.set_defaults(run=against_a_plain_page)
    copies.add_argument("model", type=Path)
    copies.add_argument("--tries", type=int, default=100)
    copies.set_defaults(run=against_its_copy)
    best.add_argument("images", type=Path)
    best.add_argument("work", type=Path)
    best.add_argument("--models", nargs="+", default=TUNED_ON, help="timm names")
    best.set_defaults(run=against_the_stock_choice)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
