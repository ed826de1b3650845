"""Loads, times and compares the models that case.json names. It needs only their runtimes.

It uses the Python runtimes, also where the gate used libtensorflow, MediaPipe or a device. It does
not run a PyTorch model, which needs its own code.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
ROUNDS = 30
MAX_SECONDS = 20

Run = Callable[[list[Any]], list[Any]]
Json = dict[str, Any]


def open_onnx(model: Json, case: Json) -> Run:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = case["threads"]
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers = [case["provider"] or "CPUExecutionProvider"]
    session = ort.InferenceSession(str(HERE / model["path"]), options, providers=providers)
    names = [value.name for value in session.get_inputs()]
    return lambda inputs: list(session.run(None, dict(zip(names, inputs, strict=True))))


def open_litert(model: Json, case: Json) -> Run:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = "AUTO" if case["delegate"] else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    interpreter = Interpreter(
        str(HERE / model["path"]),
        num_threads=case["threads"],
        experimental_op_resolver_type=OpResolverType[resolver],
    )
    indices = [tensor["index"] for tensor in interpreter.get_input_details()]
    outputs = [tensor["index"] for tensor in interpreter.get_output_details()]
    for index, spec in zip(indices, model["inputs"], strict=True):
        interpreter.resize_tensor_input(index, shape_of(spec, case))
    interpreter.allocate_tensors()

    def run(inputs: list[Any]) -> list[Any]:
        for index, array in zip(indices, inputs, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def open_saved_model(model: Json, case: Json) -> Run:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(case["threads"])
    tf.config.threading.set_inter_op_parallelism_threads(1)
    loaded = tf.saved_model.load(str(HERE / model["path"]))
    key = "serving_default" if "serving_default" in loaded.signatures else min(loaded.signatures)

    def run(inputs: list[Any]) -> list[Any]:
        named = zip(model["inputs"], inputs, strict=True)
        found = loaded.signatures[key](**{spec["name"]: tf.constant(x) for spec, x in named})
        return [found[spec["name"]].numpy() for spec in model["outputs"]]

    return run


def open_openvino(model: Json, case: Json) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It reports by default.
    import openvino

    settings = {**model["settings"], "INFERENCE_NUM_THREADS": case["threads"]}
    compiled = openvino.Core().compile_model(HERE / model["path"], "CPU", settings)
    return lambda inputs: list(compiled(inputs).values())


OPENERS = {
    "onnx": open_onnx,
    "litert": open_litert,
    "saved-model": open_saved_model,
    "openvino": open_openvino,
}


def shape_of(spec: Json, case: Json) -> list[int]:
    dims = case["dims"]
    return [
        dim if isinstance(dim, int) else dims.get(f"{spec['name']}[{axis}]", dims.get(dim, 1))
        for axis, dim in enumerate(spec["shape"])
    ]


def inputs_for(role: str, case: Json) -> list[Any]:
    if (HERE / f"{role}.npz").exists():
        return list(np.load(HERE / f"{role}.npz").values())
    random, arrays = np.random.default_rng(0), []
    for spec in case["models"][role]["inputs"]:
        shape, real = shape_of(spec, case), spec["dtype"].startswith("float")
        limit = 256 if spec["dtype"].endswith("int8") else 2  # A wider integer may be an index.
        values = random.standard_normal(shape) if real else random.integers(0, limit, shape)
        arrays.append(np.full(shape, case["constants"].get(spec["name"], values), spec["dtype"]))
    return arrays


def main() -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    case = json.loads((HERE / "case.json").read_text("utf-8"))
    print(f"Reported: {case['cause']}")
    calls, outputs = {}, {}
    for role, model in case["models"].items():
        if model["format"] not in OPENERS:
            print(f"{role}: not run, since this script cannot load a {model['format']} model")
            continue
        inputs, start = inputs_for(role, case), time.perf_counter()
        run = OPENERS[model["format"]](model, case)
        outputs[role], calls[role] = run(inputs), (run, inputs)
        print(f"{role}: loading and the first call take {time.perf_counter() - start:.3g} s")
    seconds: dict[str, list[float]] = {role: [] for role in calls}
    deadline = time.perf_counter() + MAX_SECONDS
    for _ in range(ROUNDS):
        for role, (run, inputs) in calls.items():
            start = time.perf_counter()
            run(inputs)
            seconds[role].append(time.perf_counter() - start)
        if time.perf_counter() > deadline:
            break
    for role, times in seconds.items():
        print(f"{role}: a call takes {1000 * statistics.median(times):.3g} ms")
    if len(calls) == 2:
        ratios = [b / a for a, b in zip(seconds["before"], seconds["after"], strict=True)]
        print(f"ratio: {statistics.median(ratios):.2f}")
        print_differences(outputs["before"], outputs["after"], case["models"])


def print_differences(before: list[Any], after: list[Any], models: Json) -> None:
    if models["before"]["inputs"] != models["after"]["inputs"]:
        print("The models take different inputs, so their outputs are not compared")
        return
    for spec, one, other in zip(models["after"]["outputs"], before, after, strict=False):
        if one.shape != other.shape:
            print(f"{spec['name']}: the shape was {one.shape} and is {other.shape}")
        else:
            error = np.abs(one.astype(float) - other).max(initial=0)
            print(f"{spec['name']}: differs by up to {error:.3g}")


if __name__ == "__main__":
    main()
