"""Adds the conversions of a static model, and stores its constants as integers."""

from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.layers import has_depthwise_kernel
from gatecast_stages.onnx.model import add_constant
from gatecast_stages.onnx.nodes import constant_of, values_of
from gatecast_stages.onnx.quantization.grids import Grid, symmetric_steps, usable
from gatecast_stages.onnx.quantization.weights import output_axis
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.quantization.weights import weight_levels
from gatecast_stages.runner import Array

_LARGEST_BIAS = 2**30
"""Half of the accumulator, whose other half is for the products."""


class Rounder:
    def __init__(self, model: ir.Model, options: QuantizeOptions) -> None:
        self._model, self._options = model, options
        # Signed activations leave many pairs unfused on x86.
        self._dtype = np.uint16 if options.activations == "int16" else np.uint8
        self._stored: dict[tuple[ir.Value, Hashable], ir.Value] = {}
        self._parameters: dict[Hashable, list[ir.Value]] = {}

    def grid(self, low: float, high: float) -> Grid:
        return Grid.spanning(low, high, self._dtype)

    def convert(self, type: str, name: str, value: ir.Value, grid: Grid) -> ir.Value:
        """Adds a QuantizeLinear or a DequantizeLinear."""
        if (key := grid.key) not in self._parameters:
            roles = {"scale": grid.step, "zero_point": grid.zero}
            added = (add_constant(self._model, f"{name}_{r}", array) for r, array in roles.items())
            self._parameters[key] = list(added)
        result = ir.Value(name=f"{name}_{type}_Output")
        axis = {} if grid.axis is None else {"axis": grid.axis}
        inputs = [value, *self._parameters[key]]
        self._model.graph.append(
            ir.node(type, inputs, axis, outputs=[result], name=f"{name}_{type}")
        )
        return result

    def round_constants(self, node: ir.Node, data: Grid | None) -> None:
        """Store a node's constants. `data` is its first input's grid, unless that is one."""
        arrays = {
            index: values_of(tensor)
            for index, tensor in enumerate(map(constant_of, node.inputs))
            if tensor is not None
        }
        is_layer = node.op_type in ("Conv", "Gemm", "MatMul")
        bias = arrays.pop(2, None) if is_layer else None
        for index, array in arrays.items():
            if is_layer and index == 1:
                self._round_layer(node, array, bias, data)
            else:
                grid = self.grid(array.min(initial=0), array.max(initial=0))
                self._store(node, index, array, grid)

    def _round_layer(
        self, node: ir.Node, weights: Array, bias: Array | None, data: Grid | None
    ) -> None:
        # A batch of matrices has no kernel that takes a step for each column.
        is_plain = node.op_type == "Conv" or weights.ndim == 2
        axis = output_axis(node, 1, weights.ndim) if is_plain else None
        others = tuple(other for other in range(weights.ndim) if other != axis)
        depthwise = has_depthwise_kernel(node, weights)
        step = symmetric_steps(weights, others, weight_levels(depthwise, self._options))
        if bias is not None and data and bias.shape in ((step.size,), (1, step.size)):
            # A bias counts in steps that shrink with the weights. Dead ones would overflow it.
            bias = bias.ravel()
            step = usable(np.maximum(step, np.abs(bias) / (data.step * _LARGEST_BIAS)))
            self._store(node, 2, bias, Grid(step * data.step, np.zeros(step.shape, np.int32), 0))
        self._store(node, 1, weights, Grid(usable(step), np.zeros(step.shape, np.int8), axis))

    def _store(self, node: ir.Node, index: int, array: Array, grid: Grid) -> None:
        value = node.inputs[index]
        assert value
        if (key := (value, (grid.axis, grid.key))) not in self._stored:
            name = f"{value.name}_{len(self._stored)}"
            levels = grid.integers(array, is_kernel=(node.op_type, index) == ("Conv", 1))
            integers = add_constant(self._model, f"{name}_quantized", levels)
            self._stored[key] = self.convert("DequantizeLinear", name, integers, grid)
        node.replace_input_with(index, self._stored[key])
