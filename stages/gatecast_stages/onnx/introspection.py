"""Reads ONNX Runtime's profile, and opens a graph's activations to view."""

import json
import re
from collections import defaultdict
from pathlib import Path

import onnx

from gatecast_stages.messages.measurements import Layer

_KERNEL = "_kernel_time"
_ADDED_BY_REWRITES = re.compile(r"^fused |(_token_\d+|_nchwc|_nhwc|_quant|_bn|_mul|/\w*Fusion/?)+$")


def skeleton(path: Path | str) -> onnx.GraphProto:
    return onnx.load(path, load_external_data=False).graph


def layers(profile: Path, executed: onnx.GraphProto, written: onnx.GraphProto) -> list[Layer]:
    """Each node's fastest run. The nodes inside a loop or a branch count towards their parent."""
    events = [e for e in json.loads(profile.read_text()) if e["name"].endswith(_KERNEL)]
    runs: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    busy_until = -1
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        if event["ts"] >= busy_until:
            name, details = event["name"].removesuffix(_KERNEL), event["args"]
            runs[name, details["op_name"], details.get("node_index")].append(event["dur"] / 1000)
            busy_until = event["ts"] + event["dur"]
    grouped = {
        node.name
        for node in executed.node
        if any(attribute.name == "group" and attribute.i > 1 for attribute in node.attribute)
    }
    origins = _origins(written)
    return [
        Layer(
            name=origins.get(name) or origins.get(_ADDED_BY_REWRITES.sub("", name)) or name,
            type=type,
            ms=min(times),
            grouped=name in grouped,
        )
        for (name, type, _), times in runs.items()
    ]


def _origins(graph: onnx.GraphProto) -> dict[str, str]:
    """Map the names that a fused node may have, a part's or a result's, to a written node."""
    producers = {tensor: node for node in graph.node for tensor in node.output}
    origins = {}
    for tensor, node in producers.items():
        if node.op_type in ("Relu", "Clip", "HardSigmoid"):
            node = producers.get(node.input[0], node)
        origins[tensor] = node.name
    return origins | {node.name: node.name for node in graph.node}


def expose_activations(graph: onnx.GraphProto) -> dict[str, str]:
    """Make every activation an output, and map its name to the output that holds its value.

    Where a tensor is quantized at once, its value is what comes back out: the rounding and the
    clipping, which may stand in for a removed Relu, belong to the layer that gave it."""
    varying = {value.name for value in graph.input} - {value.name for value in graph.initializer}
    stands_for: dict[str, str] = {}
    quantized_from: dict[str, str] = {}
    for node in graph.node:
        if varying.intersection(node.input):
            varying.update(node.output)
            stands_for |= {name: name for name in node.output if name}
            if node.op_type == "QuantizeLinear":
                quantized_from[node.output[0]] = node.input[0]
            elif node.op_type == "DequantizeLinear" and node.input[0] in quantized_from:
                stands_for[quantized_from[node.input[0]]] = node.output[0]
    new = set(stands_for.values()) - {value.name for value in graph.output}
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(new))
    return stands_for
