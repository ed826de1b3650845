"""Gives a quantized model integer inputs and outputs."""

import numpy as np
import onnx_ir as ir

from gatecast_stages.errors import InputError
from gatecast_stages.onnx.model import add_constant
from gatecast_stages.onnx.nodes import array_of, constant_of, data_readers, input_of, optional_input
from gatecast_stages.onnx.tape import Tape
from gatecast_stages.runner import Array


def set_integer_io(model: ir.Model, io: str) -> dict[str, tuple[float, int]]:
    """Moves the first QuantizeLinear and the last DequantizeLinear out to the caller."""
    found: dict[str, tuple[float, int]] = {}
    graph = model.graph
    for value in [] if io == "float" else [*graph.inputs, *graph.outputs]:
        if value.dtype != ir.DataType.FLOAT:
            continue
        name, is_input = str(value.name), value.is_graph_input()
        nodes = data_readers(value) if is_input else [value.producer()]
        node = nodes[0] if len(nodes) == 1 else None
        if not node or node.op_type != ("QuantizeLinear" if is_input else "DequantizeLinear"):
            raise InputError(
                f'io: {io} needs the op next to "{name}" to be quantized, and it is float. '
                "Remove `io`, or stop excluding that op"
            )
        own = _zero_point(node, integers=node.outputs[0] if is_input else input_of(node, 0))
        zero_point = own.item() - np.iinfo(own.dtype).min + np.iinfo(io).min
        found[name] = (array_of(node, 1).item(), zero_point)
        outer = [node.inputs[1], add_constant(model, f"{name}_zero", np.array(zero_point, io))]
        dtype = ir.DataType.from_numpy(np.dtype(io))
        if is_input:
            if own.dtype == io:
                node.outputs[0].replace_all_uses_with(value)
            else:
                node.replace_input_with(0, Tape(model, node)("DequantizeLinear", value, *outer))
            value.type = ir.TensorType(dtype)  # Setting `dtype` would change those that share it.
        else:
            op, same = Tape(model), own.dtype == io
            result = op("Identity", node.inputs[0]) if same else op("QuantizeLinear", value, *outer)
            value.name = f"{name}_float"
            result.name, result.dtype, result.shape = name, dtype, value.shape
            graph.outputs[list(graph.outputs).index(value)] = result
    return found


def _zero_point(conversion: ir.Node, integers: ir.Value) -> Array:
    """A conversion's zero point, which a model that arrives quantized may leave out."""
    if (zero := constant_of(optional_input(conversion, 2))) is not None:
        return zero.numpy()
    return np.zeros((), (integers.dtype or ir.DataType.UINT8).numpy())
