"""A convolution with constant float32 parameters, in the terms that rules need."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.algebra.edits import floats_of, is_private, single
from gatecast_stages.onnx.model import add_constant
from gatecast_stages.onnx.nodes import input_of, only_reader, optional_input
from gatecast_stages.runner import Array

_FUSED = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSwish")


@dataclass(frozen=True)
class Convolution:
    node: ir.Node
    weights: Array
    bias: Array

    @classmethod
    def of(cls, node: ir.Node | None, shared: bool = False) -> Self | None:
        """Weights that layers share need `shared`, since a changed copy adds to the file."""
        if not node or node.op_type != "Conv" or node.domain:
            return None
        if not (shared or is_private(input_of(node, 1))):
            return None
        if (weights := floats_of(node.inputs[1])) is None:
            return None
        given = optional_input(node, 2)
        bias = floats_of(given) if given else np.zeros(len(weights), np.float32)
        return None if bias is None else cls(node, weights, bias)

    @property
    def groups(self) -> int:
        return self.node.attributes.get_int("group", 1)

    @property
    def kernel(self) -> tuple[int, ...]:
        return self.weights.shape[2:]

    @property
    def strides(self) -> list[int]:
        return list(self.node.attributes.get_ints("strides", [1] * len(self.kernel)))

    @property
    def is_plain(self) -> bool:
        """Whether each output reads all channels, and neighbouring places."""
        return self.groups == 1 and set(self.node.attributes.get_ints("dilations", ())) <= {1}

    @property
    def pads(self) -> list[int] | None:
        """Before each axis, and then after each. None where that depends on the input's size."""
        settings = self.node.attributes
        if not settings.get_string("auto_pad", "NOTSET").startswith("SAME"):
            return list(settings.get_ints("pads", [0, 0] * len(self.kernel)))
        evenly = all(size % 2 for size in self.kernel) and set(self.strides) == {1}
        dilated = set(settings.get_ints("dilations", ())) - {1}
        return [size // 2 for size in self.kernel] * 2 if evenly and not dilated else None

    @property
    def is_unpadded(self) -> bool:
        return self.pads is not None and not any(self.pads)

    @property
    def is_pointwise(self) -> bool:
        return self.is_plain and {*self.kernel, *self.strides} == {1} and self.is_unpadded

    @property
    def activation(self) -> ir.Node | None:
        """The op after it, if a runtime fuses that one where nothing stands between them."""
        reader = only_reader(self.node.outputs[0], _FUSED)
        return reader if reader and reader.graph is self.node.graph and not reader.domain else None

    def write(self, model: ir.Model, weights: Array, bias: Array, **settings: list[int]) -> None:
        """Gives the node other parameters, and other settings such as `pads`."""
        node = self.node
        node.resize_inputs(3)
        for index, (role, array) in enumerate({"weights": weights, "bias": bias}.items(), 1):
            old = node.inputs[index]
            node.replace_input_with(index, None)
            if old and old.graph is model.graph and not (old.uses() or old.is_graph_output()):
                model.graph.initializers.pop(str(old.name), None)
            name = f"{node.name or node.outputs[0].name}/{role}"
            node.replace_input_with(index, add_constant(model, name, single(array)))
        if "pads" in settings:
            node.attributes.pop("auto_pad", None)
        for name, numbers in {**settings, "kernel_shape": weights.shape[2:]}.items():
            node.attributes[name] = ir.AttrInt64s(name, numbers)
