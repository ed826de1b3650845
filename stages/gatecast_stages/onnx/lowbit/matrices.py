"""Finds the weights that the low-bit kernels can stand in for."""

from collections.abc import Collection, Container, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.onnx.control_flow.bodies import bodies_of
from gatecast_stages.onnx.layers import is_plain_product
from gatecast_stages.onnx.lowbit.blocks import SMALLEST_BLOCK
from gatecast_stages.onnx.nodes import input_of, optional_input, values_of
from gatecast_stages.onnx.tape import Tape
from gatecast_stages.onnx.tied_weights import tie
from gatecast_stages.runner import Array


@dataclass(frozen=True, eq=False)
class Matrix:
    """A weight, with all the ops that read it. A tied embedding table has both kinds."""

    value: ir.Value
    transposed: bool
    """Whether it is stored with a row for each output, as a table is."""
    layers: tuple[ir.Node, ...]
    lookups: tuple[ir.Node, ...]

    @property
    def name(self) -> str:
        return str((*self.layers, *self.lookups)[0].name)

    @property
    def shape(self) -> tuple[int, int]:
        assert self.value.const_value is not None
        rows, columns = self.value.const_value.shape.numpy()
        return (columns, rows) if self.transposed else (rows, columns)

    def weights(self) -> Array:
        """The weights, with a row for each input and a column for each output or table entry."""
        assert self.value.const_value is not None
        stored = values_of(self.value.const_value)
        return stored.T if self.transposed else stored


def matrices_of(model: ir.Model, but: Collection[str] = ()) -> list[Matrix]:
    """The matrices that only layers and lookups read, outside the ops named in `but`.

    This prepares the model: tied weights become one, and each Gemm's bias becomes an op.
    """
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    tie(model)
    weights = (value for graph in model.graphs() for value in graph.initializers.values())
    bodies = (model, *(body for _, body in bodies_of(model, but)))
    able = {node for body in bodies for node in body.graph if node.name not in but}
    found = [matrix for value in weights if (matrix := _matrix(value, able))]
    for node in (node for matrix in found for node in matrix.layers):
        _split_off_bias(model, node)
    return found


def _matrix(value: ir.Value, able: Container[ir.Node]) -> Matrix | None:
    tensor = value.const_value
    if tensor is None or tensor.dtype != ir.DataType.FLOAT or len(tensor.shape) != 2:
        return None
    readers = list(_readers(value))
    ways = {transposed for _, transposed in readers}
    if len(ways) != 1 or None in ways or any(node not in able for node, _ in readers):
        return None
    lookups = tuple(node for node, _ in readers if node.op_type == "Gather")
    layers = tuple(node for node, _ in readers if node.op_type != "Gather")
    matrix = Matrix(value, bool(ways.pop()), layers, lookups)
    fits = tensor.size and matrix.shape[0] % SMALLEST_BLOCK == 0 and not value.is_graph_input()
    return matrix if fits and np.isfinite(matrix.weights()).all() else None


def _readers(value: ir.Value) -> Iterator[tuple[ir.Node, bool | None]]:
    """Each op that reads a matrix, and whether by a row for each output. None is any other use."""
    for node, index in value.uses():
        settings = node.attributes
        match node.op_type if not (node.domain or value.is_graph_output()) else "", index:
            case "Transpose", 0 if settings.get_ints("perm", (1,))[0]:
                turned = _readers(node.outputs[0])
                yield from ((reader, None if way is None else not way) for reader, way in turned)
            case "MatMul" | "Gemm", 1 if is_plain_product(node):
                yield node, bool(settings.get_int("transB"))
            case "Gather", 0 if not settings.get_int("axis"):
                yield node, True
            case _:
                yield node, None


def _split_off_bias(model: ir.Model, node: ir.Node) -> None:
    if bias := optional_input(node, 2):
        result, uses = node.outputs[0], [input_of(node, 0), bias]
        add = Tape(model, node, str(node.name))("Add", *uses).producer()
        assert add and node.graph is not None
        ir.convenience.replace_nodes_and_values(node.graph, node, [], [add], [result], add.outputs)
        result.name = f"{result.name}/product"
        add.replace_input_with(0, result)
        node.resize_inputs(2)
