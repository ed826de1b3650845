"""Adds ops to an ONNX graph, as calls that take values and give values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.model import add_constant
from gatecast_stages.onnx.nodes import producer_of

CONTRIB = "com.microsoft"
"""The domain of ONNX Runtime's own ops."""
_AXES_AS_INPUT_OPSET = 18
_SQUEEZE_TAKES_INPUTS = 13
_PAD_TAKES_INPUTS = 11
_SLICE_TAKES_INPUTS = 10


class Tape:
    """Adds ops at any place, as onnx_ir's tape cannot. Numbers and arrays become constants."""

    def __init__(self, model: ir.Model, before: ir.Node | None = None, name: str = "") -> None:
        """The ops go before a node, or else at the end. `name` starts their names."""
        self.model, self._before, self._name, self._count = model, before, name, 0

    def __call__(self, kind: str, *inputs: Any, named: str | None = None, **more: Any) -> ir.Value:
        """Add an op with one result. Both get the name `named`, if that is given."""
        (result,) = self.many(kind, *inputs, outputs=1, **more)
        if named:
            result.name = producer_of(result).name = named
        return result

    def many(
        self, kind: str, *inputs: Any, outputs: int, domain: str = "", **attributes: Any
    ) -> Sequence[ir.Value]:
        node = ir.node(kind, list(map(self._value, inputs)), attributes, num_outputs=outputs)
        node.domain = domain
        self.model.opset_imports.setdefault(domain, 1)
        if self._name:
            self._count += 1
            node.name = f"{self._name}/{kind}_{self._count}"
            for index, value in enumerate(node.outputs):
                value.name = f"{node.name}:{index}"
        if self._before and self._before.graph is not None:
            self._before.graph.insert_before(self._before, node)
        else:
            self.model.graph.append(node)
        return node.outputs

    def again(self, node: ir.Node, first: ir.Value) -> ir.Value:
        """Add an op like this one, and of its name, with another first input."""
        settings: dict[str, Any] = dict(node.attributes)
        result = self(node.op_type, first, *node.inputs[1:], **settings)
        producer_of(result).name = node.name
        return result

    def reduce(self, kind: str, x: ir.Value, axes: list[int], keepdims: int = 1) -> ir.Value:
        if self.model.opset_imports[""] < _AXES_AS_INPUT_OPSET:
            return self(kind, x, axes=axes, keepdims=keepdims)
        return self(kind, x, self.integers(*axes), keepdims=keepdims)

    def squeeze(self, x: ir.Value, axis: int) -> ir.Value:
        return self._listing("Squeeze", x, _SQUEEZE_TAKES_INPUTS, axes=[axis])

    def unsqueeze(self, x: ir.Value, axis: int) -> ir.Value:
        return self._listing("Unsqueeze", x, _SQUEEZE_TAKES_INPUTS, axes=[axis])

    def first(self, x: ir.Value, count: int, axis: int) -> ir.Value:
        return self._listing("Slice", x, _SLICE_TAKES_INPUTS, starts=[0], ends=[count], axes=[axis])

    def pad_channels(self, picture: ir.Value, count: int) -> ir.Value:
        return self._listing("Pad", picture, _PAD_TAKES_INPUTS, pads=[0, 0, 0, 0, 0, count, 0, 0])

    def integers(self, *numbers: int) -> ir.Value:
        """A constant that ops share. A model may be given thousands with a few kinds of axes."""
        name = "_".join(map(str, ("gatecast/integers", *numbers)))
        known = self.model.graph.initializers.get(name)
        return known or add_constant(self.model, name, np.array(numbers, np.int64))

    def constant(self, given: Any) -> ir.Value:
        name = f"{self._name or 'gatecast'}/constant_{len(self.model.graph.initializers)}"
        return add_constant(self.model, name, np.asarray(given))

    def _listing(self, kind: str, x: ir.Value, opset: int, **listed: Any) -> ir.Value:
        """Add an op with a list of integers, which is an input from this opset on."""
        if self.model.opset_imports[""] < opset:
            return self(kind, x, **listed)
        return self(kind, x, *(self.integers(*numbers) for numbers in listed.values()))

    def _value(self, given: Any) -> ir.Value | None:
        return given if given is None or isinstance(given, ir.Value) else self.constant(given)
