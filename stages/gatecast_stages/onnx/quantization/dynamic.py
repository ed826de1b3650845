"""Dynamic quantization: int8 weights, and activations that are quantized on each call.

It writes the patterns that ONNX Runtime fuses as it loads a model. That project's own quantizer
holds the whole model three times over, where this holds one float weight.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.graph import Recipe
from gatecast_stages.onnx.layers import is_plain_product
from gatecast_stages.onnx.model import add_constant, fix_names
from gatecast_stages.onnx.nodes import optional_input, producer_of, values_of
from gatecast_stages.onnx.quantization.grids import Grid, symmetric_int8
from gatecast_stages.onnx.quantization.weights import compress_weights
from gatecast_stages.onnx.tape import CONTRIB, Tape
from gatecast_stages.onnx.tied_weights import tables_of, tied_tables
from gatecast_stages.quantization.weights import weight_levels
from gatecast_stages.runner import Array

_FLOAT = int(ir.DataType.FLOAT)
_MIN_WIDTH = 16


class Integers(NamedTuple):
    values: ir.Value
    scale: ir.Value
    zero: ir.Value


class Writer:
    """Adds the ops that take the place of a node. Each tensor is quantized once."""

    def __init__(self, model: ir.Model, levels: int) -> None:
        self._model, self._levels = model, levels
        self._known: dict[object, Integers] = {}
        self.tied = tied_tables(model)

    def before(self, node: ir.Node) -> Tape:
        return Tape(self._model, node)

    def like(
        self, node: ir.Node, kind: str, inputs: Sequence[ir.Value | None], domain: str = ""
    ) -> Sequence[ir.Value]:
        """An op with the name and the settings of `node`."""
        own = {} if node.op_type == "Gemm" else node.attributes
        settings = {name: setting for name, setting in own.items() if name != "layout"}
        count = len(node.outputs)
        results = self.before(node).many(kind, *inputs, outputs=count, domain=domain, **settings)
        producer_of(results[0]).name = node.name
        return results

    def activation(self, node: ir.Node) -> Integers:
        if (key := (node.graph, node.inputs[0])) not in self._known:
            results = self.before(node).many("DynamicQuantizeLinear", node.inputs[0], outputs=3)
            self._known[key] = Integers(*results)
        return self._known[key]

    def weight(self, value: ir.Value | None, over: int | None, swap: bool = False) -> Integers:
        """Store a weight with one scale along `over`, or in all. `swap` turns the last axes."""
        assert value and value.const_value is not None
        if (key := (value, over, swap)) not in self._known:
            array = values_of(value.const_value)
            array = array.swapaxes(-1, -2) if swap else array
            levels, steps = symmetric_int8(array, over, self._levels)
            self._known[key] = self._stored(value, levels, steps, np.zeros(steps.shape, np.int8))
        return self._known[key]

    def table(self, value: ir.Value | None) -> Integers:
        """Store an embedding table. No product reads it, so it keeps all 8 bits."""
        assert value and value.const_value is not None
        if value not in self._known:
            array = values_of(value.const_value)
            grid = Grid.spanning(array.min(), array.max(), np.uint8)
            self._known[value] = self._stored(value, grid.integers(array), grid.step, grid.zero)
        return self._known[value]

    def product(self, node: ir.Node, kind: str, weight: Integers) -> ir.Value:
        x, op = self.activation(node), self.before(node)
        (sums,) = self.like(node, kind, [x.values, weight.values, x.zero, weight.zero])
        return op("Mul", op("Cast", sums, to=_FLOAT), op("Mul", x.scale, weight.scale))

    def _stored(self, value: ir.Value, *arrays: Array) -> Integers:
        names = (f"{value.name}_{role}" for role in ("quantized", "scale", "zero_point"))
        return Integers(*map(partial(add_constant, self._model), names, arrays))


Results = Sequence[ir.Value] | None
"""What stands for the node's outputs. None leaves the node in float."""


def _dense(writer: Writer, node: ir.Node) -> Results:
    if not is_plain_product(node) or not (rank := _weight_rank(node, 1)):
        return None
    over = 0 if rank == 2 else None  # The kernel takes a scale per column of a matrix alone.
    weight = writer.weight(node.inputs[1], over, swap=bool(node.attributes.get_int("transB")))
    result, bias = writer.product(node, "MatMulInteger", weight), optional_input(node, 2)
    return [writer.before(node)("Add", result, bias) if bias else result]


def _convolution(writer: Writer, node: ir.Node) -> Results:
    if not (rank := _weight_rank(node, 1)):
        return None
    result = writer.product(node, "ConvInteger", writer.weight(node.inputs[1], None))
    if bias := optional_input(node, 2):
        op = writer.before(node)
        result = op("Add", result, op("Reshape", bias, [-1] + [1] * (rank - 2)))
    return [result]


def _embedding(writer: Writer, node: ir.Node) -> Results:
    """Gather from an integer table. A vector is no table: it holds sizes or thresholds."""
    if _weight_rank(node, 0) < 2:
        return None
    if node.inputs[0] in writer.tied and not node.attributes.get_int("axis"):
        # These are the very integers that the layer gets, so they can be stored once.
        op, table = writer.before(node), writer.weight(node.inputs[0], over=1)
        (rows,) = writer.like(node, "Gather", [table.values, node.inputs[1]])
        steps = op("Unsqueeze", op("Gather", table.scale, node.inputs[1]), op.integers(-1))
        return [op("Mul", op("Cast", rows, to=_FLOAT), steps)]
    table = writer.table(node.inputs[0])
    (rows,) = writer.like(node, "Gather", [table.values, node.inputs[1]])
    return [writer.before(node)("DequantizeLinear", rows, table.scale, table.zero)]


def _attention(writer: Writer, node: ir.Node) -> Results:
    """Write QAttention, which needs a bias and takes no attention bias or unequal sizes."""
    plain = optional_input(node, 2) and not any(node.inputs[5:])
    if not (plain and _weight_rank(node, 1)) or set(node.attributes) - _ATTENTION_SETTINGS:
        return None
    x, weight = writer.activation(node), writer.weight(node.inputs[1], 0)
    bias, mask, past = (optional_input(node, index) for index in (2, 3, 4))
    inputs = [x.values, weight.values, bias, x.scale, weight.scale, mask, x.zero, weight.zero, past]
    return writer.like(node, "QAttention", inputs, CONTRIB)


def _lstm(writer: Writer, node: ir.Node) -> Results:
    if not _weight_rank(node, 1) or not _weight_rank(node, 2) or node.attributes.get_int("layout"):
        return None
    w, r = (writer.weight(value, 1, swap=True) for value in node.inputs[1:3])
    others = (optional_input(node, index) for index in range(3, 8))
    inputs = [node.inputs[0], w.values, r.values, *others, w.scale, w.zero, r.scale, r.zero]
    return writer.like(node, "DynamicQuantizeLSTM", inputs, CONTRIB)


_ATTENTION_SETTINGS = {"num_heads", "unidirectional", "mask_filter_value", "scale"}
_RULES: dict[tuple[str, str], Callable[[Writer, ir.Node], Results]] = {
    ("", "MatMul"): _dense,
    ("", "Gemm"): _dense,
    ("", "Conv"): _convolution,
    ("", "Gather"): _embedding,
    ("", "LSTM"): _lstm,
    (CONTRIB, "Attention"): _attention,
}


def quantize_dynamically(model: ir.Model, recipe: Recipe) -> None:
    """Quantize the model in place, and also the bodies of its loops and branches."""
    _replace(model, recipe, list(model.graph.all_nodes()))
    # These have no integer kernel, so only their weights are stored as integers.
    compress_weights(model, recipe, only=("GRU", "RNN", "LSTM"))
    passes.TopologicalSortPass()(model)
    passes.RemoveUnusedNodesPass()(model)


def quantize_embeddings(model: ir.Model, recipe: Recipe) -> None:
    """For a static model. Narrow tables hold such things as anchors, which need all their bits."""
    wide = (table for table in tables_of(model) if _width(table) >= _MIN_WIDTH)
    _replace(
        model, recipe, [n for table in wide for n in table.consumers() if n.op_type == "Gather"]
    )


def quantize_dense_layers(model: ir.Model, recipe: Recipe) -> None:
    """For a static model's `dynamic_ops`. A convolution stays float, as ConvInteger is slow."""
    chosen = (node for node in model.graph if node.name in recipe.dynamic_ops)
    if dense := [node for node in chosen if node.op_type in ("MatMul", "Gemm", "LSTM")]:
        _replace(model, replace(recipe, float_ops=frozenset()), dense)


def _replace(model: ir.Model, recipe: Recipe, nodes: Sequence[ir.Node]) -> None:
    writer = Writer(model, weight_levels(depthwise=False, options=recipe.options))
    for node in nodes:
        rule = _RULES.get((node.domain, node.op_type))
        if rule and node.name not in recipe.float_ops and (results := rule(writer, node)):
            assert node.graph
            ir.convenience.replace_nodes_and_values(
                node.graph, node, [node], [], node.outputs, results
            )
    passes.RemoveUnusedNodesPass()(model)
    fix_names(model)


def _width(table: ir.Value) -> int:
    assert table.const_value is not None
    return table.const_value.shape.numpy()[-1]


def _weight_rank(node: ir.Node, index: int) -> int:
    """The rank of an input that is a float32 constant which integers can stand for, or else 0."""
    tensor = value.const_value if (value := optional_input(node, index)) else None
    if tensor is None or tensor.dtype != ir.DataType.FLOAT or not tensor.size:
        return 0
    return len(tensor.shape) if np.isfinite(values_of(tensor)).all() else 0
