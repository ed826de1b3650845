"""The part of a range that an activation function ignores."""

import math

from gatecast_stages.calibration.ranges import Range
from gatecast_stages.graph import Graph, Op

EVERYTHING = (-math.inf, math.inf)


def useful_interval(graph: Graph, name: str) -> Range:
    """The interval to which a tensor can be clipped with no change in what its readers compute."""
    readers = graph.consumers[name]
    if not readers or name in graph.outputs:
        return EVERYTHING
    intervals = [_interval_for(graph, op, name) for op in readers]
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def _interval_for(graph: Graph, op: Op, name: str) -> Range:
    if op.kind == "mul":
        # In x * gate(x), the product is zero wherever the gate is shut.
        for other in op.inputs:
            gate = graph.producers.get(other)
            while gate and _keeps_zero(graph, gate):
                gate = graph.producers.get(gate.inputs[0])
            if gate and other != name and name in gate.inputs:
                return (gate.responds_to or EVERYTHING)[0], math.inf
    if op.kind == "relu":
        return 0, math.inf
    return op.responds_to or EVERYTHING


def _keeps_zero(graph: Graph, op: Op) -> bool:
    scales = op.kind == "mul" and graph.tensors[op.inputs[1]].constant
    return scales or (op.type == "Clip" and op.non_negative)
