"""Writes a static model: QuantizeLinear and DequantizeLinear around each op with an integer kernel.

ONNX Runtime fuses each such group as it loads the model. Its own quantizer is not used, because it
copies the whole model several times and loops over channels in Python.
"""

from collections.abc import Collection, Container

import numpy as np
import onnx_ir as ir

from gatecast_stages.graph import Recipe
from gatecast_stages.onnx.nodes import (
    constant_of,
    made_by,
    number_of,
    only_reader,
    optional_input,
    producer_of,
    shaped_like,
)
from gatecast_stages.onnx.quantization.grids import Grid
from gatecast_stages.onnx.quantization.rounded import Rounder
from gatecast_stages.onnx.tape import Tape

# These have an integer kernel on the CPU. Quantizing around any other op only adds conversions.
_ARITHMETIC = (
    "Conv", "Gemm", "MatMul", "Add", "Mul", "LeakyRelu", "Sigmoid", "Concat", "AveragePool",
    "GlobalAveragePool",
)  # fmt: skip
_DENSE = ("Gemm", "MatMul")
_CLAMPS = ("Relu", "Clip")
PASSING = (
    "MaxPool", "Resize", "Split", "Slice", "Pad", "Reshape", "Flatten", "Squeeze", "Unsqueeze",
    "Transpose", *_CLAMPS,
)  # fmt: skip
"""Their results lie on their first input's grid, so they run on integers where that already is."""
INTEGER_OPS = (*_ARITHMETIC, *PASSING)


def insert_conversions(model: ir.Model, recipe: Recipe) -> None:
    """Quantize a graph in place. It is left unsorted, with nodes and weights that nothing uses."""
    writer = _Writer(model, recipe)
    eager = INTEGER_OPS if recipe.options.integer_only else ["Pad"]
    for value in (value for value in model.graph.inputs if value.name in recipe.ranges):
        if recipe.options.io != "float":
            writer.round_input(value)
        elif writer.has_reader(value, eager):
            writer.converted(value)
    for node in list(model.graph):
        if node.graph and writer.may_take(node):
            (writer.arithmetic if node.op_type in _ARITHMETIC else writer.passing)(node)
    for value in list(model.graph.outputs) if recipe.options.io != "float" else ():
        writer.round_output(value)


def round_float_weights(model: ir.Model, names: Container[str], recipe: Recipe) -> None:
    """Round the weights of those layers whose input came with a range, as after training."""
    rounder = Rounder(model, recipe.options)
    for node in [n for n in model.graph if n.name in names and n.op_type in ("Conv", *_DENSE)]:
        rounded = made_by(node.inputs[0], "DequantizeLinear")
        grid = [constant_of(value) for value in rounded.inputs[1:]] if rounded else []
        parts = [part.numpy() for part in grid if part is not None and part.size == 1]
        if len(parts) == 2 and constant_of(node.inputs[1]) is not None:
            rounder.round_constants(node, Grid(parts[0], parts[1]))


class _Writer:
    def __init__(self, model: ir.Model, recipe: Recipe) -> None:
        self._graph, self._tape, self._recipe = model.graph, Tape(model), recipe
        self._rounder = Rounder(model, recipe.options)
        self._copies: dict[ir.Value, ir.Value] = {}
        """For a float tensor, the same tensor after rounding."""
        self._grids: dict[ir.Value, Grid] = {}
        """By rounded tensor."""

    def may_take(self, node: ir.Node) -> bool:
        if node.domain or node.op_type not in INTEGER_OPS or node.name in self._recipe.float_ops:
            return False
        if node.op_type in PASSING:
            return _keeps_to_grid(node)
        return all(self._is_usable(value) for value in (*node.inputs, *node.outputs) if value)

    def has_reader(self, value: ir.Value, types: Container[str]) -> bool:
        return any(node.op_type in types and self.may_take(node) for node in value.consumers())

    def arithmetic(self, node: ir.Node) -> None:
        if self._fold_factor(node):
            return
        for index, value in enumerate(node.inputs):
            if value and constant_of(value) is None:
                node.replace_input_with(index, self.converted(value))
        data = node.inputs[0]
        self._rounder.round_constants(node, self._grids.get(data) if data else None)
        result = node.outputs[0]
        # The dense kernels can give float themselves, which spares an answer its rounding.
        is_wanted = self._recipe.options.io != "float" or self.has_reader(result, INTEGER_OPS)
        if is_wanted or node.op_type not in _DENSE:
            self._absorb_clamp(node)
            self._replace(result, self._grid(result))

    def passing(self, node: ir.Node) -> None:
        if (data := node.inputs[0]) and (data := self._copies.get(data, data)) in self._grids:
            node.replace_input_with(0, data)
            if node.op_type == "Pad" and self._grids[data].zero.itemsize == 1:
                return self._pad_integers(node, data)
            for result in node.outputs[: None if node.op_type == "Split" else 1]:
                self._replace(result, self._grids[data])

    def round_input(self, value: ir.Value) -> None:
        """Round an input that is to be integer for all its readers, the float ones too."""
        uses = [use for use in value.uses() if use.node.op_type != "Shape"]
        if all(use.node.op_type != "QuantizeLinear" for use in uses):
            rounded = self.converted(value)
            for node, index in uses:
                node.replace_input_with(index, rounded)

    def round_output(self, value: ir.Value) -> None:
        """Round an output that is to be integer, where its op computes in float."""
        node = value.producer()
        if node and node.op_type != "DequantizeLinear" and value.name in self._recipe.ranges:
            self._replace(value, self._grid(value))

    def converted(self, value: ir.Value) -> ir.Value:
        """A rounded copy of a tensor. Readers that compute in float keep the original."""
        if value in self._grids:
            return value
        if value not in self._copies:
            self._copies[value] = self._round(value, self._grid(value))
        return self._copies[value]

    def _is_usable(self, value: ir.Value) -> bool:
        if value.dtype != ir.DataType.FLOAT:
            return False
        known = value in self._grids or value.name in self._recipe.ranges
        return known or constant_of(value) is not None

    def _grid(self, value: ir.Value) -> Grid:
        return self._rounder.grid(*self._recipe.ranges[str(value.name)])

    def _round(self, value: ir.Value, grid: Grid) -> ir.Value:
        integers = self._rounder.convert("QuantizeLinear", str(value.name), value, grid)
        return self._restore(value, integers, grid)

    def _restore(self, like: ir.Value, integers: ir.Value, grid: Grid) -> ir.Value:
        restored = self._rounder.convert("DequantizeLinear", str(like.name), integers, grid)
        self._grids[restored] = grid
        return shaped_like(restored, like)

    def _replace(self, value: ir.Value, grid: Grid) -> None:
        uses = value.uses()
        self._redirect(value, self._round(value, grid), uses)

    def _redirect(
        self, old: ir.Value, new: ir.Value, uses: Collection[tuple[ir.Node, int]]
    ) -> None:
        for node, index in uses:
            node.replace_input_with(index, new)
        for index, output in enumerate(list(self._graph.outputs)):
            if output is old:
                self._graph.outputs[index] = new
        if new.is_graph_output():
            new.name, old.name = old.name, f"{old.name}_QuantizeLinear_Input"

    def _pad_integers(self, node: ir.Node, data: ir.Value) -> None:
        """Pad the integers themselves. Between conversions, the runtime would pad in float."""
        integers, _, zero = producer_of(data).inputs
        inputs, result = [integers, node.inputs[1], zero, *node.inputs[3:]], node.outputs[0]
        padded = self._tape("Pad", *inputs, named=node.name, **node.attributes)
        padded.name, padded.shape = f"{result.name}_QuantizeLinear_Output", result.shape
        padded.dtype = ir.DataType.UINT8
        self._redirect(result, self._restore(result, padded, self._grids[data]), result.uses())
        self._graph.remove(node, safe=True)

    def _absorb_clamp(self, node: ir.Node) -> None:
        """Remove a clamp whose result's range lies inside its bounds. Rounding does its work."""
        clamp = only_reader(node.outputs[0], _CLAMPS)
        if not (clamp and self.may_take(clamp) and self._is_usable(old := clamp.outputs[0])):
            return
        (low, high), (floor, ceiling) = self._recipe.ranges[str(old.name)], _bounds(clamp)
        half_step = (high - low) / 510
        if floor - half_step <= low and high <= ceiling + half_step:
            old.replace_all_uses_with(node.outputs[0], replace_graph_outputs=True)
            self._graph.remove(clamp, safe=True)
            node.outputs[0].name = old.name

    def _fold_factor(self, node: ir.Node) -> bool:
        """Turn a product with a positive number into the same integers with another step."""
        for data, other in (node.inputs, node.inputs[::-1]) if node.op_type == "Mul" else ():
            factor, result = number_of(other), node.outputs[0]
            same_rank = data and data.shape and other and len(other.shape or ()) <= len(data.shape)
            if data in self._grids and same_rank and factor > 0 and not result.is_graph_output():
                integers, grid = producer_of(data).inputs[0], self._grids[data]
                assert integers
                scaled = Grid(grid.step * np.float32(factor), grid.zero)
                restored = self._restore(result, integers, scaled)
                self._redirect(result, restored, result.uses())
                return True
        return False


def _bounds(clamp: ir.Node) -> tuple[float, float]:
    if clamp.op_type == "Relu":
        return 0, np.inf
    floor, ceiling = optional_input(clamp, 1), optional_input(clamp, 2)
    return number_of(floor, absent=-np.inf), number_of(ceiling, absent=np.inf)


def _keeps_to_grid(node: ir.Node) -> bool:
    """Whether an op's results lie on its input's grid, which holds zero and maybe no other pad,
    bound or overshoot."""
    if node.op_type == "Resize":
        overshoots = node.attributes.get_string("mode") == "cubic"
        return not overshoots and not node.attributes.get_float("extrapolation_value")
    if node.op_type == "Clip":
        floor, ceiling = _bounds(node)
        return floor <= 0 <= ceiling
    return node.op_type != "Pad" or number_of(optional_input(node, 2), absent=0) == 0
