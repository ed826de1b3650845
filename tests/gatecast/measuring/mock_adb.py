"""Stands in for adb, a device and its `benchmark_model`, which takes 1 us for each model byte."""

import json
import os
import shlex
import sys
from pathlib import Path

FLAGS = {
    "graph", "num_threads", "num_runs", "min_secs", "warmup_runs", "warmup_min_secs",
    "use_xnnpack", "use_gpu", "use_nnapi", "input_layer", "input_layer_shape",
}  # fmt: skip
device, words = Path(os.environ["MOCK_DEVICE"]), sys.argv[1:]
if words[0] == "-s":
    if words[1] != "phone":
        sys.exit(f"adb: device '{words[1]}' not found")
    words = words[2:]
if words[0] == "push":
    (device / Path(words[-1]).name).write_bytes(Path(words[-2]).read_bytes())
elif words[0] == "shell":
    program, *arguments = shlex.split(words[1])
    if program == "getprop":
        print({"ro.product.model": "Mock Phone", "ro.build.version.release": "15"}[arguments[0]])
    elif program not in ("mkdir", "chmod"):
        flags = dict(argument.removeprefix("--").split("=", 1) for argument in arguments)
        assert set(flags) <= FLAGS and (device / Path(program).name).exists()
        (device / "flags.json").write_text(json.dumps(flags))
        if flags.get("use_nnapi") == "true":
            print(
                "INFO: Though NNAPI delegate is explicitly applied, the model graph will not be "
                "executed by the delegate."
            )
        micros = (device / Path(flags["graph"]).name).stat().st_size
        print(
            f"INFO: Inference timings in us: Init: 2000, First inference: {2 * micros}, "
            f"Warmup (avg): {1.5 * micros:g}, Inference (avg): {micros:g}\r\n"
            "INFO: Memory footprint delta from the start of the tool (MB): init=3.5 overall=8"
        )
