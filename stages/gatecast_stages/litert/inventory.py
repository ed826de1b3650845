"""Finds the weights of a LiteRT model, also in the bodies of its loops and branches."""

import math
from collections.abc import Hashable

from gatecast_stages.artifact import Weights, WeightsRole
from gatecast_stages.litert.flatbuffer import DTYPES, Flatbuffer, Operator
from gatecast_stages.quantization.inventory import Constant, Reader, list_weights

_LAYERS = ("CONV", "FULLY_CONNECTED", "MATMUL", "LSTM", "RNN", "SVDF", "WHILE", "COMPOSITE")
"""Parts of the names of the built-in ops with weights. Any custom op may have some."""


def weights_of(model: Flatbuffer) -> tuple[Weights, ...]:
    constants: dict[Hashable, Constant] = {}
    readers = []
    for graph in model.model.subgraphs:
        for tensor in graph.tensors or ():
            if (data := model.model.buffers[tensor.buffer].data) is not None and len(data):
                shape, dtype = tensor.shape or (), DTYPES.get(tensor.type, "unknown")
                constants[tensor] = Constant(tensor.buffer, dtype, math.prod(shape), len(shape))
        for op in graph.operators or ():
            inputs, outputs = (
                [graph.tensors[index] for index in indices or () if index >= 0]
                for indices in (op.inputs, op.outputs)
            )
            kind, nested = model.type_of(op), graph is not model.subgraph
            rounds_to = "int8" if kind == "QUANTIZE" else None
            readers.append(Reader(kind, inputs, outputs, _role(model, op), nested, rounds_to))
    return list_weights(constants, readers)


def _role(model: Flatbuffer, op: Operator) -> WeightsRole:
    kind = model.type_of(op)
    if kind.startswith(("GATHER", "EMBEDDING")):
        return "table"
    custom = model.model.operatorCodes[op.opcodeIndex].customCode
    return "layer" if custom or kind == "IF" or any(part in kind for part in _LAYERS) else "other"
