"""Turns a model with float16 weights into the float32 model that they stand for."""

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.inventory import weights_of
from gatecast_stages.onnx.nodes import input_of, values_of
from gatecast_stages.onnx.tape import Tape

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
_TYPE_SETTINGS = ("to", "dtype", "output_dtype")


def unpacked(model: ir.Model) -> ir.Model:
    """Works in place, on a model with inferred shapes. Inputs and outputs keep their types."""
    if model.functions or all(weights.dtype != "float16" for weights in weights_of(model)):
        return model
    graph = model.graph
    inputs = [value for value in graph.inputs if value.dtype == _HALF]
    outputs = [place for place, value in enumerate(graph.outputs) if value.dtype == _HALF]
    for body in model.graphs():
        _widen(body)
    for value in inputs:
        uses, value.type = value.uses(), ir.TensorType(_HALF)
        wide = Tape(model, graph[0], str(value.name))("Cast", value, to=int(_FLOAT))
        wide.dtype, wide.shape = _FLOAT, value.shape
        for node, index in uses:
            node.replace_input_with(index, wide)
    for place in outputs:
        wide = graph.outputs[place]
        narrow = Tape(model, name=str(wide.name))("Cast", wide, to=int(_HALF))
        narrow.name, wide.name = wide.name, f"{wide.name}/float32"
        narrow.dtype, narrow.shape, graph.outputs[place] = _HALF, wide.shape, narrow
    for node in [node for node in graph.all_nodes() if _casts_nothing(node)]:
        node.outputs[0].replace_all_uses_with(input_of(node, 0))
        assert node.graph is not None
        node.graph.remove(node, safe=True)
    return model


def _widen(graph: ir.Graph) -> None:
    computed = (value for node in graph for value in node.outputs)
    for value in (*graph.inputs, *graph.initializers.values(), *computed):
        if value.const_value is not None and value.const_value.dtype == _HALF:
            value.const_value, value.type = _wide(value.const_value), ir.TensorType(_FLOAT)
        elif value.dtype == _HALF:
            value.dtype = _FLOAT
    for node in graph:
        for name, setting in list(node.attributes.items()):
            if name in _TYPE_SETTINGS and setting.value == _HALF:
                node.attributes[name] = ir.AttrInt64(name, int(_FLOAT))
            elif setting.type == ir.AttributeType.TENSOR and setting.value.dtype == _HALF:
                node.attributes[name] = ir.AttrTensor(name, _wide(setting.value))


def _wide(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """It is converted whenever it is read, so that a large model is never held twice."""
    return ir.LazyTensor(
        lambda: ir.Tensor(values_of(tensor).astype(np.float32), name=tensor.name),
        _FLOAT,
        ir.Shape(tensor.shape.numpy()),
        name=tensor.name,
    )


def _casts_nothing(node: ir.Node) -> bool:
    return (
        node.op_type == "Cast"
        and input_of(node, 0).dtype == node.attributes.get_int("to") == _FLOAT
        and not node.outputs[0].is_graph_output()
    )
