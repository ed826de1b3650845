"""HARD_SWISH(x) -> x * (RELU6(x + 3) * 1/6). XNNPACK has int8 kernels for these, not for it.

Where only layers read the result, their weights take the 1/6, and one product goes. A layer
whose output is added to the result, as in a residual block, grows six times to match.
"""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.graph import WEIGHTED, Graph, Layer
from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.layers import read_layer, write_layer
from gatecast_stages.litert.model import graph_of, op_name
from gatecast_stages.litert.rewrites import Producers, apply
from gatecast_stages.options import RewriteOptions
from gatecast_stages.quantization.recovery.groups import group_around
from gatecast_stages.stage import Job, Product


class Decompose:
    def __init__(self) -> None:
        self._graph: Graph | None = None
        self._ops: dict[str, Operator] = {}
        self._layers: set[str] = set()
        self._refused: set[str] = set()
        """The tensors of the groups that were found unable to take a factor."""

    def __call__(self, model: Flatbuffer, op: Operator, _: Producers) -> list[Operator] | None:
        if model.type_of(op) != "HARD_SWISH" or model.dtype(op.inputs[0]) != "float32":
            return None
        (x,), (y,) = op.inputs, op.outputs
        name, shape = model.name(y), model.shape(y)
        three = model.add_constant(f"{name}/three", np.array([3], np.float32))
        gate = model.add_tensor(f"{name}/clip", shape)
        relu6 = schema.AddOptionsT(fusedActivationFunction=schema.ActivationFunctionType.RELU6)
        ops = [model.make_op("ADD", [x, three], [gate], relu6)]
        if not self._fold_sixth(model, name):
            sixth = model.add_constant(f"{name}/sixth", np.array([1 / 6], np.float32))
            clipped, gate = gate, model.add_tensor(f"{name}/gate", shape)
            ops.append(model.make_op("MUL", [clipped, sixth], [gate], schema.MulOptionsT()))
        return [*ops, model.make_op("MUL", [x, gate], [y], schema.MulOptionsT())]

    def _fold_sixth(self, model: Flatbuffer, tensor: str) -> bool:
        if not self._graph:
            self._graph, self._ops = graph_of(model), {op_name(model, op): op for op in model.ops}
            weighted = (op.name for op in self._graph.ops if op.kind in WEIGHTED)
            self._layers = {name for name in weighted if read_layer(model, self._ops[name])}
        if tensor in self._refused:
            return False
        group, others = group_around(self._graph, tensor, self._layers, -1)
        shows = not set(self._graph.outputs).isdisjoint(group.tensors)
        if others != [tensor] or group.gates or shows or not group.readers:
            self._refused.update(group.tensors)
            return False
        for members, weights, bias in ((group.readers, 1 / 6, 1), (group.writers, 6, 6)):
            for op in (self._ops[member.name] for member in members):
                layer = read_layer(model, op)
                assert layer
                write_layer(model, op, Layer(layer.weights * weights, layer.bias * bias))
        return True


def run(job: Job[RewriteOptions]) -> Product:
    return apply(job, [Decompose()])
