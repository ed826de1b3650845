"""Finds the weights of an ONNX model, also in branches, loops, functions and attributes."""

from collections.abc import Hashable

import onnx_ir as ir

from gatecast_stages.artifact import Weights, WeightsRole
from gatecast_stages.onnx.nodes import constant_of
from gatecast_stages.quantization.inventory import Constant, Reader, list_weights

_LAYERS = ("Conv", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN", "Loop", "Scan")
"""Parts of the names of the standard ops with weights. Any op of another domain may have some."""
_PACKED = ("MatMulNBits", "GatherBlockQuantized")
_OPERANDS = dict.fromkeys((*_PACKED, "RotaryEmbedding", "GroupQueryAttention"), 2)
"""These ops' further inputs are scales, or tables of positions."""


def weights_of(model: ir.Model) -> tuple[Weights, ...]:
    constants: dict[Hashable, Constant] = {}
    readers = []
    functions = (function.graph for function in model.functions.values())
    for node in (node for graph in (model.graph, *functions) for node in graph.all_nodes()):
        inputs: list[Hashable] = []
        for value in filter(None, node.inputs[: _OPERANDS.get(node.op_type)]):
            inputs.append(value)
            if value not in constants and (tensor := constant_of(value)) is not None:
                dtype, size = tensor.dtype.numpy().name, tensor.size
                if dtype == "uint8" and (bits := _bits(value)) < 8:
                    dtype, size = f"uint{bits}", size * 8 // bits
                constants[value] = Constant(value, dtype, size, len(tensor.shape))
        for attribute in node.attributes.values() if node.domain == "ai.onnx.ml" else ():
            if attribute.type == ir.AttributeType.FLOATS and attribute.value:
                inputs.append(key := (node, attribute.name))
                constants[key] = Constant(key, "float32", len(attribute.value), rank=2)
        rounds_to = "int8" if node.op_type == "QuantizeLinear" else None
        nested = node.graph is not model.graph
        readers.append(Reader(node.op_type, inputs, node.outputs, _role(node), nested, rounds_to))
    return list_weights(constants, readers)


def _bits(value: ir.Value) -> int:
    """Gives the width of the weights that a low-bit op finds packed into these bytes."""
    readers = (node for node in value.consumers() if node.op_type in _PACKED)
    return next((node.attributes.get_int("bits", 4) for node in readers), 8)


def _role(node: ir.Node) -> WeightsRole:
    if node.op_type.startswith(("Gather", "Embed")):
        return "table"
    custom = node.domain and not node.op_type.endswith("uantizeLinear")
    return "layer" if custom or any(part in node.op_type for part in _LAYERS) else "other"
