"""Stores an embedding table once, where a layer uses the same weights transposed."""

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.nodes import values_of

_MIN_VALUES = 1024


def tables_of(model: ir.Model) -> list[ir.Value]:
    """The matrices whose rows are looked up."""
    lookups = (node for node in model.graph.all_nodes() if node.op_type == "Gather")
    tables = (node.inputs[0] for node in lookups if not node.attributes.get_int("axis"))
    return [table for table in dict.fromkeys(tables) if table and _is_matrix(table)]


def tied_tables(model: ir.Model) -> set[ir.Value]:
    """The tables whose weights a layer has too."""
    return {
        table
        for table in tables_of(model)
        if _twins(table) or any(node.op_type == "Gemm" for node in table.consumers())
    }


def tie(model: ir.Model) -> None:
    """Replaces each copy of a table. The runtime transposes one as it loads the model."""
    for table in tables_of(model):
        for twin, transposed in _twins(table) if table.is_initializer() else ():
            graph, stand_in = table.graph, table
            assert isinstance(graph, ir.Graph)
            graph.initializers.pop(str(twin.name))
            if transposed:
                stand_in = ir.Value(name=twin.name, type=twin.type, shape=twin.shape)
                node = ir.node("Transpose", [table], {"perm": [1, 0]}, outputs=[stand_in])
                graph.insert_before(graph[0], node)
            twin.replace_all_uses_with(stand_in)


def untied(model: ir.Model) -> ir.Model:
    """Works in place. Each layer gets a constant for its weights, as the quantizers need."""
    for table in tables_of(model):
        for node in table.consumers():
            turns = node.op_type == "Transpose" and node.attributes.get_ints("perm", (1, 0))[0]
            if turns and not (old := node.outputs[0]).is_graph_output():
                graph, tensor = table.graph, table.const_value
                assert isinstance(graph, ir.Graph) and node.graph is not None and tensor is not None
                new = ir.val(old.name, const_value=ir.Tensor(values_of(tensor).T, name=old.name))
                old.replace_all_uses_with(new)
                node.graph.remove(node, safe=True)
                graph.register_initializer(new)
    return model


def _is_matrix(value: ir.Value) -> bool:
    tensor = value.const_value
    if tensor is None or not value.is_initializer() or value.is_graph_input():
        return False
    return len(tensor.shape) == 2 and tensor.size >= _MIN_VALUES and not value.is_graph_output()


def _twins(table: ir.Value) -> list[tuple[ir.Value, bool]]:
    """The other constants with a table's weights, and whether each is transposed."""
    own, twins = table.const_value, []
    assert own is not None and isinstance(table.graph, ir.Graph)
    for value in filter(_is_matrix, table.graph.initializers.values()):
        other = value.const_value
        assert other is not None
        if value is not table and (other.size, other.dtype) == (own.size, own.dtype):
            if np.array_equal(values_of(other), values_of(own)):
                twins.append((value, False))
            elif np.array_equal(values_of(other), values_of(own).T):
                twins.append((value, True))
    return twins
