"""The peak memory of quantizing and verifying an ONNX model of over 2 GB.

Each target is one `gatecast run` with an empty store and default settings. The figure is the
largest sum, over all of that run's processes, of their proportional set sizes: mapped files count,
and a page that several of them share counts once.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx_ir as ir
import psutil

from gatecast.system.home import home
from tests.support.models import OnnxBuilder

WIDTH, HIDDEN, SAMPLES = 2048, 8192, 16
LIMIT = 3


def write_model(folder, blocks):
    """A transformer's feed-forward blocks, as an exporter leaves them. Returns the size."""
    net = OnnxBuilder(1, WIDTH)

    def dense(x, before, after, gain):
        seed = len(net.graph)

        def weights():
            values = np.random.default_rng(seed).random((before, after), np.float32)
            return ir.tensor((values - 0.5) * np.float32(gain * np.sqrt(12 / before)))

        lazy = ir.LazyTensor(weights, ir.DataType.FLOAT, ir.Shape([before, after]))
        net.graph.register_initializer(value := ir.val(f"dense{seed}", const_value=lazy))
        return net.op("Add", net.op("MatMul", net.op("Identity", x), value), net.normal(after))

    x = net.input
    for _ in range(blocks):
        x = net.op("Add", x, dense(net.op("Relu", dense(x, WIDTH, HIDDEN, 1)), HIDDEN, WIDTH, 0.3))
    x.name, x.dtype, x.shape = "y", ir.DataType.FLOAT, net.input.shape
    net.graph.outputs.append(x)
    ir.save(ir.Model(net.graph, ir_version=10), folder / "large.onnx", external_data="weights.bin")
    np.save(folder / "samples.npy", net.normal(SAMPLES, WIDTH, fan_in=2))
    return (folder / "weights.bin").stat().st_size


def memory_of(root):
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
    return total


def run(folder, target, overrides):
    """The build, and the peak in bytes."""
    with tempfile.TemporaryDirectory(dir=folder) as name:
        own = Path(name)
        (own / "toolchains").symlink_to(home() / "toolchains")
        config = folder / "large.yaml"
        config.write_text(
            f"model: large.onnx\ndata: {{calibration: samples.npy}}\ntargets: [{target}]\n"
        )
        command = [sys.executable, "-m", "gatecast", "run", config, "--json", "--out", own / "out"]
        command += [f"--set={override}" for override in overrides]
        with (own / "result.json").open("w") as result:
            environment = os.environ | {"GATECAST_HOME": name}
            process, peak = psutil.Popen(command, stdout=result, env=environment), 0
        while process.poll() is None:
            peak = max(peak, memory_of(process))
            time.sleep(0.25)
        if not (text := (own / "result.json").read_text()):
            raise subprocess.CalledProcessError(process.returncode, command)
        return json.loads(text)["builds"][0], peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["onnx-int8", "onnx-dynamic"])
    parser.add_argument("--blocks", type=int, default=17, help="of 134 MB each")
    parser.add_argument("--set", action="append", default=[], help="as for `gatecast run`")
    arguments = parser.parse_args()
    (home() / "toolchains").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        size = write_model(Path(name), arguments.blocks)
        print("| target | status | model, GB | result, GB | peak, GB | peak over model |")
        print("|---|---|---|---|---|---|")
        met = True
        for target in arguments.targets:
            build, peak = run(Path(name), target, arguments.set)
            result = max(stage["size_bytes"] or 0 for stage in build["stages"][-2:])
            figures = (size / 1e9, result / 1e9, peak / 1e9, peak / size)
            print(f"| {target} | {build['status']} |", *(f"{one:.2f} |" for one in figures))
            met &= build["status"] == "passed" and peak <= LIMIT * size
    sys.exit(not met)


if __name__ == "__main__":
    main()
