"""Reads what the integers at a quantized model's inputs and outputs stand for."""

import math
from pathlib import Path

from gatecast_stages.measurements import Scale, Scales


def of_litert(path: Path) -> Scales:
    from gatecast_stages.litert.flatbuffer import Flatbuffer

    model = Flatbuffer.read(path)

    def scale(index: int) -> Scale | None:
        found = model.tensors[index].quantization
        if not found or found.scale is None or len(found.scale) != 1 or not found.scale[0] > 0:
            return None
        return float(found.scale[0]), 0.0 if found.zeroPoint is None else float(found.zeroPoint[0])

    graph = model.subgraph
    return {"inputs": list(map(scale, graph.inputs)), "outputs": list(map(scale, graph.outputs))}


def of_onnx(path: Path) -> Scales:
    from gatecast_stages.onnx.model import read
    from gatecast_stages.onnx.nodes import number_of, optional_input

    graph = read(path).graph
    known: dict[object, Scale] = {}
    for node in graph:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            step, zero = number_of(node.inputs[1]), number_of(optional_input(node, 2), absent=0)
            if step > 0 and not math.isnan(zero):
                ends = node.outputs if node.op_type == "QuantizeLinear" else node.inputs
                known[ends[0]] = step, zero
        elif node.op_type == "Identity" and node.inputs[0] in known:
            known[node.outputs[0]] = known[node.inputs[0]]
    inputs = [value for value in graph.inputs if not value.is_initializer()]
    return {"inputs": list(map(known.get, inputs)), "outputs": list(map(known.get, graph.outputs))}
