"""One ONNX node with its inputs as TensorFlow tensors, and the layouts that those come in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import tensorflow as tf

Tensor = Any


class Layouts:
    """Moves tensors between ONNX's channels-first and TensorFlow's channels-last.

    Every op gives its result channels-first, but the tensor from before that transpose is
    remembered. An op that can work on it does, and a transpose that nothing reads is pruned.
    """

    def __init__(self, remember: bool) -> None:
        self._remember = remember
        self._last: dict[Any, Tensor] = {}

    def has_last(self, x: Tensor) -> bool:
        return isinstance(x, tf.Tensor) and x.ref() in self._last

    def last(self, x: Tensor, rank: int | None = None) -> Tensor:
        """Channels-last. With `rank`, as it would be once broadcast to that rank."""
        if missing := (rank or x.shape.rank) - x.shape.rank:
            return self.last(x[(None,) * missing]) if x.shape.num_elements() != 1 else x
        if self.has_last(x):
            return self._last[x.ref()]
        return transposed(x, [0, *range(2, x.shape.rank), 1])

    def first(self, y: Tensor) -> Tensor:
        x = tf.identity(transposed(y, to_first(y.shape.rank)))
        if self._remember:
            self._last[x.ref()] = y
        return x


@dataclass(frozen=True)
class Call:
    op: str
    opset: int
    inputs: Sequence[Tensor]
    """None stands for an optional input that is left out."""
    attributes: dict[str, Any]
    output_count: int
    layouts: Layouts
    dequantized: dict[Any, tuple[Tensor, float, int]]
    """For each tensor that QuantizeLinear gave: its real values, scale and zero point."""
    run_body: Callable[[Any, Sequence[Tensor]], list[Tensor]]
    """Translates a graph that is one of the node's attributes, on these inputs."""

    @property
    def x(self) -> Tensor:
        return self.inputs[0]

    @property
    def rank(self) -> int:
        return int(self.x.shape.rank or 0)

    def input(self, index: int) -> Tensor:
        return self.inputs[index] if index < len(self.inputs) else None

    def constant(self, index: int) -> Any:
        """An input's value as plain numbers, or None where it is absent or computed."""
        value = static(self.input(index))
        return None if value is None else value.tolist()

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def changed(self, inputs: Sequence[Tensor], **attributes: Any) -> Self:
        return replace(self, inputs=inputs, attributes=self.attributes | attributes)


Rule = Callable[[Call], Tensor]
"""Gives the output, or a list of them, or None to leave the node to the next rule or onnx-tf."""


def static(x: Tensor) -> Any:
    value = None if x is None else tf.get_static_value(x)
    return None if value is None else np.asarray(value)


def known_sizes(shape: Tensor) -> list[int | None]:
    """The numbers of a computed shape, with None for those that depend on a free size."""
    if shape.dtype.is_integer and (value := static(shape)) is not None:
        return list(value.ravel().tolist())
    kind, inputs = shape.op.type, shape.op.inputs
    if shape.dtype.is_integer and all(x.shape.is_fully_defined() for x in (shape, *inputs)):
        if kind in ("Cast", "ExpandDims", "Identity", "Reshape", "Squeeze"):
            return known_sizes(inputs[0])
        if kind in ("Pack", "ConcatV2") and shape.shape.rank == 1:
            return [
                n for part in inputs[: None if kind == "Pack" else -1] for n in known_sizes(part)
            ]
        bounds = [static(bound) for bound in inputs[1:]]
        if kind == "StridedSlice" and all(
            bound is not None and bound.size == 1 for bound in bounds
        ):
            masks = (shape.op.get_attr(f"{name}_mask") for name in ("begin", "end", "new_axis"))
            if inputs[0].shape.rank == shape.shape.rank == 1 and not any(masks):
                return known_sizes(inputs[0])[slice(*(bound.item() for bound in bounds))]
    return [None] * (shape.shape.num_elements() or 0)


def to_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    """Transpose a tensor, with no op where no value moves or where it is a constant."""
    if x.op.type == "Transpose" and (earlier := static(x.op.inputs[1])) is not None:
        x, order = x.op.inputs[0], earlier[list(order)].tolist()
    if list(order) == sorted(order):
        return x
    if (value := static(x)) is not None:
        return tf.constant(value.transpose(order))
    ranged = x.op.type.startswith("FakeQuantWithMinMaxVars") and x.op.inputs[0].op.type == "Const"
    if ranged and (order[-1] == len(order) - 1 or not x.op.inputs[1].shape.rank):
        # LiteRT's converter only finds a weight's ranges right before the op that reads it.
        (weights, low, high), narrow = x.op.inputs, x.op.get_attr("narrow_range")
        fake_quant = getattr(tf.raw_ops, x.op.type)
        return fake_quant(inputs=transposed(weights, order), min=low, max=high, narrow_range=narrow)
    sizes = [x.shape[axis] for axis in order]
    moving = [axis for axis in order if x.shape[axis] != 1]
    if moving == sorted(moving) and sizes.count(None) < 2:
        return tf.reshape(x, [-1 if size is None else size for size in sizes])
    return tf.transpose(x, order)


def moved(x: Tensor, axis: int, to: int) -> Tensor:
    """Move one axis to another place, and keep the order of the rest."""
    order = list(range(x.shape.rank))
    order.insert(to % x.shape.rank, order.pop(axis))
    return transposed(x, order)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Shape a vector so that it lies along one axis of a tensor of this rank."""
    return tf.reshape(vector, [*sizes_of(vector), *[1] * (rank - 1 - axis % rank)])


def sizes_of(x: Tensor) -> list[Any]:
    """A tensor's sizes, as numbers where fixed, which lets TensorFlow infer later shapes."""
    if x.shape.is_fully_defined():
        return list(x.shape)
    source = x.op.inputs[0] if x.op.type == "Identity" else x
    order = static(source.op.inputs[1]) if source.op.type == "Transpose" else None
    if order is None:
        order = range(x.shape.rank)
    else:  # A transpose would have to run only to be measured.
        source = source.op.inputs[0]
    live = tf.shape(source)
    return [live[int(a)] if size is None else size for a, size in zip(order, x.shape, strict=True)]
