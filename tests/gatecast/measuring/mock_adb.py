"""Stands in for adb, a device and its `benchmark_model`, which takes 1 us for each model byte.

A binary that holds the word "newer" acts as the tool from `litert/tools`.
"""

import json
import os
import shlex
import sys
from pathlib import Path

SHARED = {
    "graph",
    "num_threads",
    "num_runs",
    "min_secs",
    "warmup_runs",
    "warmup_min_secs",
    "use_gpu",
}
OLDER = {"use_xnnpack", "use_nnapi", "input_layer", "input_layer_shape", "input_layer_value_files"}
PROPERTIES = {
    "ro.product.model": "Mock Phone",
    "ro.build.version.release": "15",
    "ro.build.fingerprint": os.environ.get("MOCK_BUILD", "mock/15"),
}
device, words = Path(os.environ["MOCK_DEVICE"]), sys.argv[1:]


def benchmark(program, flags):
    newer = "newer" in (device / Path(program).name).read_text()
    if unknown := set(flags) - SHARED - (set() if newer else OLDER):
        print("WARN: Unconsumed cmdline flags:", *(f"--{name}={flags[name]}" for name in unknown))
    if "graph" not in flags:
        sys.exit("ERROR: Benchmarking failed.")
    (device / "flags.json").write_text(json.dumps(flags))
    if flags.get("use_nnapi") == "true":
        print(
            "INFO: Though NNAPI delegate is explicitly applied, the model graph will not be "
            "executed by the delegate."
        )
    micros = (device / Path(flags["graph"]).name).stat().st_size
    print(f"INFO: count=2 first={2 * micros} curr=1 min=1 max=9 avg={1.5 * micros:g} std=1")
    print(f"INFO: count=3 curr={micros}(all same)")
    if newer:
        for name, figure in (
            ("Model initialization: ", "2.00 ms"),
            ("Warmup (first):       ", f"{micros / 500:.2f} ms"),
            ("Inference (avg):      ", f"{micros / 1000:.2f} ms (3 runs)"),
            ("Overall footprint:    ", "8.00 MB"),
        ):
            print(f"INFO: [benchmark_litert_model.h:94] {name}{figure}")
    else:
        print(
            f"INFO: Inference timings in us: Init: 2000, First inference: {2 * micros}, "
            f"Warmup (avg): {1.5 * micros:g}, Inference (avg): {micros:g}\r\n"
            "INFO: Memory footprint delta from the start of the tool (MB): init=3.5 overall=8"
        )


if words[0] == "-s":
    if words[1] != "phone":
        sys.exit(f"adb: device '{words[1]}' not found")
    words = words[2:]
if words[0] == "push":
    (device / Path(words[-1]).name).write_bytes(Path(words[-2]).read_bytes())
elif words[0] == "shell":
    program, *arguments = shlex.split(words[1])
    if program == "getprop":
        print(PROPERTIES[arguments[0]])
    elif program not in ("mkdir", "chmod"):
        benchmark(program, dict(word.removeprefix("--").split("=", 1) for word in arguments))
