"""Makes a real model slower by a chosen factor, with real work."""

import math
import statistics
from itertools import pairwise

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.messages.measurements import RuntimeSettings
from gatecast_stages.meters import timed
from gatecast_stages.runner import repeats

WIDTH = 64
DEPTH = 24
TOLERANCE = 0.015


def open_model(path):
    """A function that runs the model once."""
    format = format_named("onnx" if path.suffix == ".onnx" else "litert")
    runner = resolve(format.runner)(path, RuntimeSettings())
    specs = resolve(format.describe)(path).signature.inputs
    inputs = [np.random.default_rng(0).standard_normal(s.shape).astype(s.dtype) for s in specs]
    return lambda: runner.run(inputs)


def resized(path, side, destination):
    model = onnx.load(path)
    for dim in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        dim.dim_value = side
    del model.graph.value_info[:]
    onnx.save(model, destination)
    return destination


def slowed(path, factor, destination):
    """Add a branch of matrix products, and size it by measurement. Returns the model's
    milliseconds and the ratio that was reached."""
    plant = _plant_onnx if path.suffix == ".onnx" else _plant_litert
    original = open_model(path)
    seconds = min(timed(original) for _ in repeats(at_most=200, seconds=0.3))
    rows = max(1, round((factor - 1) * seconds * 4e10 / (DEPTH * WIDTH**2)))
    for _ in range(6):
        plant(path, rows, destination)
        ratio = _ratio(original, open_model(destination), seconds)
        if abs(ratio - factor) <= TOLERANCE:
            break
        rows = max(1, round(rows * np.clip((factor - 1) / max(ratio - 1, 0.01), 0.3, 3) ** 0.8))
    return 1000 * seconds, ratio


def _ratio(first, second, seconds):
    calls = math.ceil(0.006 / seconds) + (seconds < 0.025)  # Enough to refill the caches.

    def warm(call):
        return min(timed(call) for _ in range(calls))

    rounds = max(9, round(0.3 / (calls * seconds)))
    return statistics.median(warm(second) / warm(first) for _ in range(rounds))


def _constants(rows):
    random = np.random.default_rng(0)
    # A rotation neither grows nor shrinks its input, so no value becomes a slow denormal.
    rotation = np.linalg.qr(random.standard_normal((WIDTH, WIDTH)))[0]
    return random.standard_normal((rows, WIDTH)).astype(np.float32), rotation.astype(np.float32)


def _plant_onnx(path, rows, destination):
    model = onnx.load(path)
    graph, names = model.graph, [f"planted_{n}" for n in range(DEPTH + 1)]
    graph.initializer.extend(map(numpy_helper.from_array, _constants(rows), ("rows", "rotation")))
    graph.node.extend(
        [
            helper.make_node("ReduceMax", [graph.output[0].name], ["seed"], keepdims=0),
            helper.make_node("Add", ["seed", "rows"], names[:1]),
            *(helper.make_node("MatMul", [a, "rotation"], [b]) for a, b in pairwise(names)),
        ]
    )
    graph.output.append(helper.make_tensor_value_info(names[-1], 1, [rows, WIDTH]))
    onnx.save(model, destination)


def _plant_litert(path, rows, destination):
    model = Flatbuffer.read(path)

    def add(kind, inputs, shape, options):
        output = model.add_tensor("planted", shape)
        model.ops.append(model.make_op(kind, inputs, [output], options))
        return output

    start, rotation = (model.add_constant("planted", array) for array in _constants(rows))
    output = model.subgraph.outputs[0]
    axes = model.add_constant("planted", np.arange(len(model.shape(output)), dtype=np.int32))
    seed = add("MEAN", [output, axes], (), schema.ReducerOptionsT())
    x = add("ADD", [seed, start], (rows, WIDTH), schema.AddOptionsT())
    for _ in range(DEPTH):
        x = add(
            "FULLY_CONNECTED", [x, rotation, -1], (rows, WIDTH), schema.FullyConnectedOptionsT()
        )
    model.subgraph.outputs = [*model.subgraph.outputs, x]
    model.write(destination)
