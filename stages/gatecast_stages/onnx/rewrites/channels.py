"""Adds zero channels where that lets a convolution use ONNX Runtime's direct int8 kernels.

The dense kernel reads four channels at a time, and a picture has three. The depthwise kernel reads
sixteen. Any other count goes through a copy of every patch, at up to three times the cost.
"""

from functools import partial

import numpy as np
import onnx_ir as ir

from gatecast_stages.graph import Graph, Layer, Op
from gatecast_stages.onnx.layers import read_layer, write_layer
from gatecast_stages.onnx.model import graph_of
from gatecast_stages.onnx.nodes import input_of, made_by, producer_of
from gatecast_stages.onnx.rewriting import rewrite
from gatecast_stages.onnx.tape import Tape

_DEPTHWISE_CHANNELS = 16
_MAX_GROWTH = 1.34
_PER_CHANNEL = (
    "Relu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Add", "Mul",
    "GlobalAveragePool", "AveragePool", "MaxPool",
)  # fmt: skip


def _pad(model: ir.Model) -> int:
    graph, nodes = graph_of(model), {str(node.name): node for node in model.graph}
    convolutions = {op.name for op in graph.ops if op.type == "Conv" and read_layer(nodes[op.name])}
    values, widened, count = ir.convenience.create_value_mapping(model.graph), set[str](), 0
    for op in (op for op in graph.ops if op.name in convolutions and op.inputs[0] not in widened):
        outputs, inputs = (graph.tensors[op.inputs[1]].shape or ())[:2]
        extra = -(outputs or 0) % _DEPTHWISE_CHANNELS
        node = nodes[op.name]
        # The runtime would move a Pad ahead of a Transpose, and then add one byte at a time.
        if op.kind == "conv" and inputs == 3 and not made_by(node.inputs[0], "Transpose"):
            padded = Tape(model, node).pad_channels(input_of(node, 0), 1)
            padded.name = producer_of(padded).name = f"{op.name}/pad"
            node.replace_input_with(0, padded)
            _widen(model, node, 0, 1)
            count += 1
        elif op.kind == "depthwise" and outputs and 1 < 1 + extra / outputs <= _MAX_GROWTH:
            tensors = _tied_to(graph, op, convolutions)
            near = (o for name in tensors for o in (graph.producers[name], *graph.consumers[name]))
            for other in dict.fromkeys(other for other in near if other.name in convolutions):
                grows = [extra * (name in tensors) for name in (other.outputs[0], other.inputs[0])]
                if any(grows):
                    _widen(model, nodes[other.name], grows[0], grows[1] * (other.kind == "conv"))
            for name in tensors:
                values[name].shape = None
            widened.update(tensors)
            count += bool(tensors)
    return count


def _tied_to(graph: Graph, depthwise: Op, convolutions: set[str]) -> dict[str, None]:
    """The tensors that must gain channels together. Empty unless dense layers bound them all."""
    tensors, channels = [depthwise.inputs[0]], _channels(graph, depthwise.outputs[0])
    found = dict.fromkeys(tensors)
    for name in tensors:
        if name in (*graph.inputs, *graph.outputs) or _channels(graph, name) != channels:
            return {}
        for op in (graph.producers[name], *graph.consumers[name]):
            tied: tuple[str, ...]
            if op.name in convolutions:
                tied = (op.inputs[0], op.outputs[0]) if op.kind == "depthwise" else ()
            elif op.type in _PER_CHANNEL and all(_is_plain(graph, n) for n in op.inputs):
                tied = tuple(n for n in (*op.inputs, *op.outputs) if not graph.tensors[n].constant)
            else:
                return {}
            tensors += (other for other in dict.fromkeys(tied) if other not in found)
            found |= dict.fromkeys(tied)
    return found


def _channels(graph: Graph, name: str) -> int | None:
    shape = graph.tensors[name].shape or ()
    return shape[1] if len(shape) == 4 else None


def _is_plain(graph: Graph, name: str) -> bool:
    tensor = graph.tensors[name]
    return not tensor.constant or set(tensor.shape or ()) <= {1}


def _widen(model: ir.Model, node: ir.Node, outputs: int, inputs: int) -> None:
    layer = read_layer(node)
    assert layer
    weights = np.pad(layer.weights, [(0, outputs), (0, inputs), (0, 0)])
    write_layer(model, node, Layer(weights, np.pad(layer.bias, (0, outputs))))
    if node.attributes.get_int("group") not in (None, 1):
        node.attributes["group"] = ir.AttrInt64("group", len(weights))


run = partial(rewrite, edit=_pad)
