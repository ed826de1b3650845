"""Writes a run of built-in ops, and works out the shapes of their results."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.model import op_name
from gatecast_stages.runner import Array

Value = int | Array
"""A tensor's index, or a constant."""
_TESTS = ("EQUAL", "GREATER")


def floats(values: Any) -> Array:
    return np.array(values, np.float32, ndmin=1)


def ints(values: Any) -> Array:
    return np.array(values, np.int32, ndmin=1)


class Tape:
    def __init__(self, model: Flatbuffer, name: str) -> None:
        self.model, self._name = model, name
        self.ops: list[Operator] = []

    def shape(self, tensor: int) -> list[Any]:
        """Gives a tensor's sizes, with None for a free one."""
        return list(self.model.shape(tensor))

    def op(
        self,
        type: str,
        inputs: Sequence[Value],
        shape: Sequence[int | None],
        options: Any = None,
        dtype: str = "float32",
    ) -> int:
        result = self.model.add_tensor(f"{self._name}/{type.lower()}", shape, dtype)
        self.ops.append(self.model.make_op(type, self._tensors(inputs), [result], options))
        return result

    def like(
        self,
        other: int,
        type: str,
        inputs: Sequence[Value],
        shape: Sequence[int | None],
        options: Any = None,
    ) -> int:
        """Adds an op whose result has the type of another tensor, and its grid if it has one."""
        result = self.op(type, inputs, shape, options, self.model.dtype(other))
        self.model.tensors[result].quantization = copy.copy(self.model.tensors[other].quantization)
        return result

    def replacing(self, op: Operator, *results: int) -> list[Operator]:
        """Gives the ops, which now write these results to the outputs of the op."""
        names = dict(zip(results, op.outputs, strict=True))
        for one in self.ops:
            one.inputs = [names.get(tensor, tensor) for tensor in one.inputs]
            one.outputs = [names.get(tensor, tensor) for tensor in one.outputs]
        return self.ops

    def each(self, type: str, *inputs: Value) -> int:
        """Adds an op that works on each element, and broadcasts."""
        tensors = self._tensors(inputs)
        dtype = "bool" if type in _TESTS else self.model.dtype(tensors[-1])
        shape = np.broadcast_shapes(*map(self.shape, tensors))
        return self.op(type, tensors, shape, dtype=dtype)

    def whole(self, x: int) -> int:
        return self.op("CAST", [x], self.shape(x), dtype="int32")

    def reshape(self, x: int, *shape: int | None) -> int:
        """At most one of the sizes may be free."""
        return self.like(x, "RESHAPE", [x, _or_rest(shape)], shape)

    def pad(self, x: int, widths: Sequence[Sequence[int]]) -> int:
        """Adds zeros, before and after on each axis."""
        if not np.any(widths):
            return x
        shape = [n and n + int(sum(more)) for n, more in zip(self.shape(x), widths, strict=True)]
        return self.like(x, "PAD", [x, ints(widths)], shape, schema.PadOptionsT())

    def cut(self, x: int, box: Mapping[int, range]) -> int:
        """Takes a range from some of the axes, and all of the others."""
        shape = self.shape(x)
        starts = [0] * len(shape)
        for axis, taken in box.items():
            starts[axis], shape[axis] = taken.start, len(taken)
        if shape == self.shape(x):
            return x
        return self.like(x, "SLICE", [x, ints(starts), _or_rest(shape)], shape)

    def transpose(self, x: int, order: Sequence[int]) -> int:
        return self.like(x, "TRANSPOSE", [x, ints(order)], [self.shape(x)[a] for a in order])

    def gather(self, x: int, indices: Value, axis: int) -> int:
        shape, (places,) = self.shape(x), self._tensors([indices])
        axis %= len(shape)
        shape[axis : axis + 1] = self.shape(places)
        return self.like(x, "GATHER", [x, places], shape, schema.GatherOptionsT(axis))

    def join(self, parts: Sequence[Value], axis: int = -1) -> int:
        tensors = self._tensors(parts)
        shape, sizes = self.shape(tensors[0]), [self.shape(tensor)[axis] for tensor in tensors]
        shape[axis] = None if None in sizes else sum(sizes)
        options = schema.ConcatenationOptionsT(axis % len(shape))
        return self.like(tensors[0], "CONCATENATION", tensors, shape, options)

    def _tensors(self, values: Sequence[Value]) -> list[int]:
        name = f"{self._name}/constant"
        return [
            self.model.add_constant(name, v) if isinstance(v, np.ndarray) else v for v in values
        ]


def tape_at(model: Flatbuffer, op: Operator) -> Tape:
    """Starts a tape whose tensors are named after the op that it will replace."""
    return Tape(model, op_name(model, op))


def _or_rest(shape: Sequence[int | None]) -> Array:
    return ints([-1 if size is None else size for size in shape])
