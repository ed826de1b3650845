"""Lets the edits that work on a model work on the bodies of its loops and branches too."""

import math
from collections.abc import Container, Iterator

import numpy as np
import onnx_ir as ir

from gatecast_stages.graph import Graph, Probe
from gatecast_stages.onnx.model import graph_of
from gatecast_stages.onnx.tape import Tape

_CONTROL = ("If", "Loop", "Scan")
_SCAN_SETTINGS = ("scan_output_axes", "scan_output_directions")


def bodies_of(
    model: ir.Model, but: Container[str | None] = ()
) -> Iterator[tuple[ir.Node, ir.Model]]:
    """Yields each body as a model, with the op that holds it, and the innermost first.

    An edit of such a model edits the body. `but` names the ops whose bodies are passed over.
    """
    for node in [n for n in model.graph if n.op_type in _CONTROL and n.name not in but]:
        for setting in node.attributes.values():
            if setting.type == ir.AttributeType.GRAPH:
                body = ir.Model(setting.as_graph(), ir_version=model.ir_version)
                body.opset_imports.update(model.opset_imports)
                yield from bodies_of(body, but)
                yield node, body
                model.opset_imports.update(body.opset_imports)


def drop_unused_weights(model: ir.Model) -> None:
    """Removes them from the bodies. onnx-ir's pass only looks at those of the main graph."""
    for body in model.graph.subgraphs():
        for name, value in list(body.initializers.items()):
            if not (value.uses() or value.is_graph_output() or value.is_graph_input()):
                del body.initializers[name]


def inner_graph(model: ir.Model, outer: Graph) -> Graph:
    """The ops of all bodies, as one graph. It knows the tensors of the `outer` one too."""
    graphs = [graph_of(body) for _, body in bodies_of(model)][::-1]
    return Graph(
        ops=tuple(op for graph in graphs for op in graph.ops),
        tensors={name: t for graph in (outer, *graphs) for name, t in graph.tensors.items()},
        inputs=tuple(name for graph in graphs for name in graph.inputs),
        outputs=(),
    )


class InnerExtremes:
    """Brings the extremes of tensors in bodies out to the main graph."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._holders = {body.graph: (node, body) for node, body in bodies_of(model)}

    def read(self, value: ir.Value, probe: Probe) -> ir.Value:
        """Where the body does not run, the extremes are infinite, and set no range."""
        kind, idle = ("ReduceMin", math.inf) if probe.reads == "min" else ("ReduceMax", -math.inf)
        while isinstance(graph := value.graph, ir.Graph) and graph in self._holders:
            node, body = self._holders[graph]
            graph.outputs.append(_scalar(Tape(body)(kind, value, keepdims=0)))
            for name, setting in list(node.attributes.items()):
                if setting.type == ir.AttributeType.GRAPH and setting.value is not graph:
                    other = Tape(self._holders[setting.value][1])
                    constant = other("Constant", value=ir.tensor(np.array(idle, np.float32)))
                    setting.value.outputs.append(_scalar(constant))
                elif name in _SCAN_SETTINGS:
                    node.attributes[name] = ir.AttrInt64s(name, [*setting.as_ints(), 0])
            node.resize_outputs(len(node.outputs) + 1)
            value = node.outputs[-1]
        return Tape(self._model)(kind, value, keepdims=0)


def _scalar(value: ir.Value) -> ir.Value:
    value.dtype, value.shape = ir.DataType.FLOAT, ir.Shape(())
    return value
