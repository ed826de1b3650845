"""A one-hot tensor times a matrix -> a look-up of its rows.

The elementwise ops that follow, such as a bias and an activation, are applied to the table once.
"""

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.algebra.curves import evaluate, is_elementwise
from gatecast_stages.onnx.algebra.edits import (
    floats_of,
    name_after,
    private_maker,
    single,
    substitute,
    tape_at,
)
from gatecast_stages.onnx.nodes import constant_of, input_of, producer_of, rank_of
from gatecast_stages.runner import Array

_INTEGER_EXTREMES_OPSET = 12
_INDICES = (ir.DataType.INT32, ir.DataType.INT64)


def look_up_rows(model: ir.Model, product: ir.Node) -> bool:
    matrix, cast = floats_of(product.inputs[1]), private_maker(product.inputs[0], "Cast")
    equal = private_maker(cast.inputs[0], "Equal") if cast else None
    if not equal or matrix is None or matrix.ndim != 2:
        return False
    codes = _codes(equal, len(matrix))
    if not codes or not codes.dtype or model.opset_imports[""] < _INTEGER_EXTREMES_OPSET:
        return False
    # A code that is out of range equals no place, so a row of zeros stands at each end.
    result, table = _through_elementwise(product.outputs[0], np.pad(matrix, [(1, 1), (0, 0)]))
    op, integer = tape_at(model, product), codes.dtype.numpy().type
    inside = op("Min", op("Max", op.squeeze(codes, -1), integer(-1)), integer(len(matrix)))
    rows = op("Gather", single(table), op("Add", inside, integer(1)))
    return substitute(model, producer_of(result), name_after(rows, product))


def _codes(equal: ir.Node, count: int) -> ir.Value | None:
    """The integers that are compared with 0, 1, 2 and so on along a last axis of their own."""
    for index in (0, 1):
        codes, places = input_of(equal, index), constant_of(equal.inputs[1 - index])
        if places is None or codes.dtype not in _INDICES or not codes.shape:
            continue
        counts = places.numpy()
        in_a_row = counts.shape[-1:] == (count,) and counts.ndim <= len(codes.shape)
        if in_a_row and codes.shape[-1] == 1 and np.array_equal(counts.ravel(), np.arange(count)):
            return codes
    return None


def _through_elementwise(rows: ir.Value, table: Array) -> tuple[ir.Value, Array]:
    """The last tensor that all later ops read the rows through, and its own table."""
    known, found, rank = {rows: table}, (rows, table), rank_of(rows) or 0
    pending, done = list(rows.consumers()), set[ir.Node]()

    def is_ready(value: ir.Value | None) -> bool:
        constant = floats_of(value)
        if constant is None:
            return value is None or value in known
        return constant.ndim <= rank and set(constant.shape[:-1]) <= {1}

    for node in pending:
        fits = node.graph is rows.graph and is_elementwise(node)
        if fits and node not in done and all(map(is_ready, node.inputs)):
            done.add(node)
            known[result := node.outputs[0]] = evaluate(node, known).reshape(len(table), -1)
            pending += result.consumers()
            earlier = (value for value in known if value is not result)
            if all(done.issuperset(v.consumers()) and not v.is_graph_output() for v in earlier):
                found = result, known[result]
    return found
