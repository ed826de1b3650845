"""Divides each channel of the input of some layers, whose weights then take up the difference."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.model import add_constant
from gatecast_stages.onnx.nodes import (
    array_of,
    constant_of,
    data_readers,
    input_of,
    optional_input,
    producer_of,
    shaped_like,
)
from gatecast_stages.onnx.tape import Tape
from gatecast_stages.runner import Array

_GAINS = {
    "LayerNormalization": (1, 2),
    "RMSNormalization": (1,),
    "SimplifiedLayerNormalization": (1,),
    "SkipLayerNormalization": (2, 3),
    "SkipSimplifiedLayerNormalization": (2,),
}
"""The inputs of each norm that scale and shift its first result."""


def scales_for_free(x: ir.Value, layers: Sequence[ir.Node]) -> bool:
    """Whether `x` comes from a norm that can do the division, since only these layers read it."""
    norm = x.producer()
    if not norm or norm.op_type not in _GAINS or x.index() or x.is_graph_output():
        return False
    constant = all(constant_of(norm.inputs[index]) is not None for index in _gains(norm))
    return constant and set(data_readers(x)) == set(layers)


def divide_input(model: ir.Model, x: ir.Value, layers: Sequence[ir.Node], scales: Array) -> None:
    if scales_for_free(x, layers):
        for index in _gains(norm := producer_of(x)):
            set_constant(model, norm, index, array_of(norm, index) / scales)
        x.name = f"{x.name}/scaled"  # A diagnosis compares the tensors that have one name.
        return
    scaled = shaped_like(Tape(model, layers[0])("Mul", x, (1 / scales).astype(np.float32)), x)
    for node in layers:
        node.replace_input_with(0, scaled)


def set_constant(model: ir.Model, node: ir.Node, index: int, array: Array) -> None:
    """Replaces an input with a new constant, since other nodes may read the old one."""
    name = f"{input_of(node, index).name}_smoothed"
    node.replace_input_with(index, add_constant(model, name, array.astype(np.float32)))


def _gains(norm: ir.Node) -> list[int]:
    return [index for index in _GAINS[norm.op_type] if optional_input(norm, index)]
