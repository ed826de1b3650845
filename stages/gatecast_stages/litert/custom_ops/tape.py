"""Writes a run of built-in ops, and works out the shapes of their results."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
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

    def shape(self, tensor: int) -> list[int]:
        return [int(size) for size in self.model.tensors[tensor].shape]

    def op(
        self,
        type: str,
        inputs: Sequence[Value],
        shape: Sequence[int],
        options: Any = None,
        dtype: str = "float32",
    ) -> int:
        result = self.model.add_tensor(f"{self._name}/{type.lower()}", shape, dtype)
        self.ops.append(self.model.make_op(type, self._tensors(inputs), [result], options))
        return result

    def each(self, type: str, *inputs: Value) -> int:
        """Adds an op that works on each element, and broadcasts."""
        tensors = self._tensors(inputs)
        dtype = "bool" if type in _TESTS else self.model.dtype(tensors[-1])
        shape = np.broadcast_shapes(*map(self.shape, tensors))
        return self.op(type, tensors, shape, dtype=dtype)

    def whole(self, x: int) -> int:
        return self.op("CAST", [x], self.shape(x), dtype="int32")

    def reshape(self, x: int, *shape: int) -> int:
        return self.op("RESHAPE", [x, ints(shape)], shape, dtype=self.model.dtype(x))

    def gather(self, x: int, indices: Value, axis: int) -> int:
        shape, (places,) = self.shape(x), self._tensors([indices])
        axis %= len(shape)
        shape[axis : axis + 1] = self.shape(places)
        return self.op(
            "GATHER", [x, places], shape, schema.GatherOptionsT(axis), self.model.dtype(x)
        )

    def join(self, parts: Sequence[Value]) -> int:
        """Concatenates along the last axis."""
        tensors = self._tensors(parts)
        *shape, _ = self.shape(tensors[0])
        total = sum(self.shape(tensor)[-1] for tensor in tensors)
        options = schema.ConcatenationOptionsT(len(shape))
        return self.op("CONCATENATION", tensors, [*shape, total], options)

    def _tensors(self, values: Sequence[Value]) -> list[int]:
        name = f"{self._name}/constant"
        return [
            self.model.add_constant(name, v) if isinstance(v, np.ndarray) else v for v in values
        ]
