"""Looks at what stands next to a node or a value, for the edits that match a pattern by hand."""

import math
from collections.abc import Container

import onnx_ir as ir

from gatecast_stages.runner import Array


def constant_of(value: ir.Value | None) -> ir.TensorProtocol | None:
    return ir.convenience.get_const_tensor(value) if value else None


def values_of(tensor: ir.TensorProtocol) -> Array:
    """A tensor as an array that takes its pages along. One in a side file would keep them."""
    if isinstance(tensor, ir.ExternalTensor):
        tensor = ir.ExternalTensor(
            tensor.location, tensor.offset, tensor.length, tensor.dtype,
            shape=tensor.shape, name=str(tensor.name), base_dir=tensor.base_dir,
        )  # fmt: skip
    return tensor.numpy()


def input_of(node: ir.Node, index: int) -> ir.Value:
    value = node.inputs[index]
    assert value
    return value


def optional_input(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def rank_of(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else value.shape.rank()


def number_of(value: ir.Value | None, absent: float = math.nan) -> float:
    """The one constant number that a value is, or else NaN."""
    if value is None:
        return absent
    tensor = constant_of(value)
    return float(tensor.numpy().item()) if tensor is not None and tensor.size == 1 else math.nan


def integers_of(value: ir.Value | None) -> list[int] | None:
    tensor = constant_of(value)
    return None if tensor is None else [int(number) for number in tensor.numpy().ravel()]


def axes_of(node: ir.Node) -> list[int]:
    """The axes of a reduction, from its setting or its constant input. Empty if unknown."""
    return list(node.attributes.get_ints("axes", ())) or integers_of(optional_input(node, 1)) or []


def array_of(node: ir.Node, index: int) -> Array:
    """The values of an input that is known to be a constant."""
    tensor = constant_of(node.inputs[index])
    assert tensor is not None
    return values_of(tensor)


def producer_of(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node
    return node


def made_by(value: ir.Value | None, op_type: str) -> ir.Node | None:
    node = value.producer() if value else None
    return node if node and node.op_type == op_type else None


def data_readers(value: ir.Value) -> list[ir.Node]:
    """The nodes that read more of a value than its shape."""
    return [node for node in value.consumers() if node.op_type != "Shape"]


def only_reader(value: ir.Value, types: Container[str], but_shapes: bool = False) -> ir.Node | None:
    """A value's one reader, if it has such a type. `but_shapes` lets others read the shape."""
    readers = data_readers(value) if but_shapes else value.consumers()
    alone = len(readers) == 1 and not value.is_graph_output()
    return readers[0] if alone and readers[0].op_type in types else None


def shaped_like(value: ir.Value, other: ir.Value) -> ir.Value:
    """Gives a value the type and the shape of another, and returns it."""
    value.type, value.shape = other.type, other.shape
    return value


def replace_node(node: ir.Node, result: ir.Value) -> None:
    """Removes a node with one result. The op that gives `result` takes its name and its readers."""
    assert node.graph is not None
    producer_of(result).name = node.name
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], [], node.outputs, [result])
