"""Writes a static model: integer weights, and integer activations on the recipe's ranges."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.graph import Graph, Recipe
from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.model import graph_of, op_name
from gatecast_stages.litert.quantization import kernels
from gatecast_stages.litert.quantization.kernels import Grid
from gatecast_stages.litert.quantization.placement import integer_ops
from gatecast_stages.runner import Array

_LEVELS = 127
_MAX_BIAS = {"int8": 2**30, "int16": 2**46}


def static_model(original: Flatbuffer, recipe: Recipe) -> Flatbuffer:
    """Returns a copy with the same float inputs and outputs. The bodies of loops stay float."""
    model, graph = original.copy(), graph_of(original)
    integers = integer_ops(model, graph, recipe)
    writer = _Writer(model, recipe, _shared_ranges(graph, recipe, integers))
    for op in model.ops:
        (writer.add_integer if op_name(model, op) in integers else writer.add_float)(op)
    for position, name in enumerate(graph.outputs if recipe.options.io != "float" else ()):
        producer = graph.producers.get(name)
        if (
            producer
            and not producer.converts
            and producer.name not in integers
            and name in recipe.ranges
        ):
            writer.round_output(position)
    model.subgraph.operators = writer.ops
    return model


def _shared_ranges(
    graph: Graph, recipe: Recipe, integers: set[str]
) -> dict[str, tuple[float, float]]:
    """Gives a tensor that only a join reads the join's range, so that it is rounded once."""
    ranges, shared = dict(recipe.ranges), set[str]()
    for op in (op for op in reversed(graph.ops) if op.name in integers):
        passes_on = op.type in kernels.REARRANGING and op.outputs[0] in shared
        for name in op.inputs if passes_on or op.type in kernels.JOINING else ():
            inner = name in graph.producers and name not in graph.outputs
            if inner and name in ranges and len(graph.consumers[name]) == 1:
                ranges[name] = ranges[op.outputs[0]]
                shared.add(name)
    return ranges


class _Writer:
    """Takes the ops in running order, and adds each conversion where it is first needed."""

    def __init__(
        self, model: Flatbuffer, recipe: Recipe, ranges: dict[str, tuple[float, float]]
    ) -> None:
        self.ops: list[Operator] = []
        self._model, self._recipe, self._ranges = model, recipe, ranges
        self._dtype = recipe.options.activations or "int8"
        self._computed: dict[int, Grid] = {}
        """The grid of each tensor that an integer op gives."""
        self._forms: dict[tuple[int, Grid | None], int] = {}
        """The tensor that holds another's values on a grid, or in float."""
        self._weights: dict[tuple[int, bytes], int] = {}

    def add_float(self, op: Operator) -> None:
        model = self._model
        op.inputs = [self._as_float(tensor) for tensor in op.inputs or ()]
        name, type = op_name(model, op), model.type_of(op)
        weights = op.inputs[1] if type in (*kernels.LAYERS, "BATCH_MATMUL") else None
        if weights is not None and model.is_constant(weights) and model.dtype(weights) == "float32":
            if name in self._recipe.dynamic_ops and type in kernels.DYNAMIC:
                op.inputs[1] = self._rounded_weights(weights, 0, np.zeros(1))
            elif name in self._recipe.halved_ops:
                op.inputs[1] = self._halved(weights)
        self.ops.append(op)

    def round_output(self, position: int) -> None:
        """Rounds an output that is to be integer, where its op computes in float."""
        model = self._model
        tensor = model.subgraph.outputs[position]
        if model.dtype(tensor) == "float32":
            rounded, name = self._on_grid(tensor, self._grid(tensor)), model.name(tensor)
            widened = model.add_tensor(f"{name}/rounded", model.shape(tensor))
            model.subgraph.outputs[position] = self._convert("DEQUANTIZE", rounded, widened)

    def add_integer(self, op: Operator) -> None:
        model, type = self._model, self._model.type_of(op)
        grid = self._grid(op.outputs[0])
        if type in kernels.LAYERS:
            grid = grid.within_reach(type, self._round_layer(op, kernels.LAYERS[type]))
        else:
            floats = [t for t in op.inputs if t >= 0 and model.dtype(t) == "float32"]
            floats += (t for t in op.inputs if t in self._computed)
            grids = {t: grid if type in kernels.JOINING else self._grid(t) for t in floats}
            if type in kernels.COPYING:
                grid = grids[floats[0]]
            elif type in kernels.SQUASHING:
                grid = Grid.squashed(type, self._dtype)
            else:
                grid = grid.within_reach(type, [grids[t].step for t in op.inputs if t in grids])
            op.inputs = [self._on_grid(t, grids[t]) if t in grids else t for t in op.inputs]
        if hasattr(op.builtinOptions, "potScaleInt16"):
            op.builtinOptions.potScaleInt16 = False
        self.ops.append(op)
        op.outputs = [self._give(tensor, grid) for tensor in op.outputs]

    def _round_layer(self, op: Operator, places: kernels.LayerInputs) -> list[float]:
        """Makes a layer's inputs integers. Returns the coarsest steps of its data and weights."""
        model, grid = self._model, self._grid(op.inputs[places.data])
        given = [tensor for tensor in op.inputs[places.bias :] if tensor >= 0]
        channels = model.tensors[op.inputs[1]].shape[places.channel_axis]
        bias = np.zeros(channels) + (model.constant(given[0]).ravel() if given else 0)
        # A bias counts in steps that shrink with its channel's weights, and must not overflow.
        least = np.abs(bias) / (grid.step * _MAX_BIAS[self._dtype])
        weights = self._rounded_weights(op.inputs[1], places.channel_axis, least)
        steps = np.asarray(model.tensors[weights].quantization.scale, np.float64)
        whole = np.rint(bias / (steps * grid.step))
        name, dtype = f"{op_name(model, op)}/bias", "int32" if self._dtype == "int8" else "int64"
        rounded_bias = model.add_constant(name, whole.astype(dtype))
        model.tensors[rounded_bias].quantization = _parameters(steps * grid.step)
        op.inputs[places.data] = self._on_grid(op.inputs[places.data], grid)
        op.inputs[1], op.inputs[places.bias :] = weights, [rounded_bias]
        return [grid.step, steps.max()]

    def _rounded_weights(self, tensor: int, axis: int, least_steps: Array) -> int:
        model, values = self._model, self._model.constant(tensor)
        others = tuple(other for other in range(values.ndim) if other != axis)
        steps = np.maximum(np.abs(values).max(others) / _LEVELS, least_steps)
        steps = steps.clip(kernels.FINEST_STEP).astype(np.float32)
        if (key := (tensor, steps.tobytes())) not in self._weights:
            whole = np.rint(values / np.expand_dims(steps, others)).astype(np.int8)
            self._weights[key] = model.add_constant(f"{model.name(tensor)}/int8", whole)
            model.tensors[self._weights[key]].quantization = _parameters(steps, axis=axis)
        return self._weights[key]

    def _halved(self, tensor: int) -> int:
        """Stores weights in float16, which the runtime widens once, as it loads the model."""
        model, values = self._model, self._model.constant(tensor)
        if (tensor, b"") not in self._weights and np.abs(values).max() <= np.finfo("float16").max:
            stored = model.add_constant(f"{model.name(tensor)}/float16", values.astype(np.float16))
            widened = model.add_tensor(model.name(tensor), values.shape)
            self._weights[tensor, b""] = self._convert("DEQUANTIZE", stored, widened)
        return self._weights.get((tensor, b""), tensor)

    def _grid(self, tensor: int) -> Grid:
        if tensor in self._computed:
            return self._computed[tensor]
        if self._model.is_constant(tensor):
            values = self._model.constant(tensor)
            return Grid.spanning(values.min(), values.max(), self._dtype)
        return Grid.spanning(*self._ranges[self._model.name(tensor)], self._dtype)

    def _give(self, tensor: int, grid: Grid) -> int:
        """Makes an op's output an integer one. An output of the model also stays in float."""
        self._computed[tensor] = grid
        if tensor in self._model.subgraph.outputs:
            self._forms[tensor, grid] = inner = self._twin(tensor, grid)
            self._forms[tensor, None] = self._convert("DEQUANTIZE", inner, tensor)
            return inner
        self._forms[tensor, grid] = self._retyped(tensor, grid)
        return tensor

    def _as_float(self, tensor: int) -> int:
        if tensor in self._computed and (tensor, None) not in self._forms:
            model = self._model
            widened = model.add_tensor(f"{model.name(tensor)}/float", model.shape(tensor))
            self._forms[tensor, None] = self._convert("DEQUANTIZE", tensor, widened)
        return self._forms.get((tensor, None), tensor)

    def _on_grid(self, tensor: int, grid: Grid) -> int:
        model = self._model
        if (tensor, grid) not in self._forms:
            self._forms[tensor, grid] = twin = self._twin(tensor, grid)
            if model.is_constant(tensor):
                model.set_constant(twin, grid.rounded(model.constant(tensor)))
            else:
                # An input is rounded once, so that `io` can take the place of that op.
                own = self._grid(tensor)
                rounded = tensor in self._computed or tensor in model.subgraph.inputs
                source = self._on_grid(tensor, own) if rounded and own != grid else tensor
                self._convert("QUANTIZE", source, twin)
        return self._forms[tensor, grid]

    def _twin(self, tensor: int, grid: Grid) -> int:
        name, shape = f"{self._model.name(tensor)}/{grid.dtype}", self._model.shape(tensor)
        return self._retyped(self._model.add_tensor(name, shape), grid)

    def _retyped(self, index: int, grid: Grid) -> int:
        tensor = self._model.tensors[index]
        tensor.type = getattr(schema.TensorType, grid.dtype.upper())
        tensor.quantization = _parameters(np.array([grid.step]), grid.zero)
        return index

    def _convert(self, type: str, source: int, result: int) -> int:
        self.ops.append(self._model.make_op(type, [source], [result]))
        return result


def _parameters(steps: Array, zero: int = 0, axis: int = 0) -> Any:
    zeros = np.full(len(steps), zero, np.int64)
    return schema.QuantizationParametersT(
        scale=steps.astype(np.float32), zeroPoint=zeros, quantizedDimension=axis
    )
