"""Gives a layer a shape that ONNX Runtime has a packed kernel for.

It lays out the weights of a convolution once, in blocks, only where that has two spatial axes and
its channels come in fours. Any other one copies each patch and packs its weights on every call.
"""

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.algebra.convolution import Convolution
from gatecast_stages.onnx.algebra.edits import name_after, single, substitute, tape_at
from gatecast_stages.onnx.nodes import (
    axes_of,
    input_of,
    made_by,
    producer_of,
)

_BLOCK, _ALIGNMENT = 16, 4
_SQUEEZED = "gatecast/row"
_ACROSS_THE_ROW = {"strides": 1, "dilations": 1, "kernel_shape": 1, "pads": 0}


def has_one_axis(node: ir.Node) -> bool:
    return bool((conv := Convolution.of(node)) and len(conv.kernel) == 1)


def as_one_row(model: ir.Model, node: ir.Node) -> bool:
    """A convolution of a sequence -> one of a picture that has one row."""
    if not ((conv := Convolution.of(node)) and len(conv.kernel) == 1):
        return False
    op, x = tape_at(model, node), input_of(node, 0)
    before = made_by(x, "Squeeze")
    x = input_of(before, 0) if before and before.meta.get(_SQUEEZED) else op.unsqueeze(x, 2)
    y = op.again(node, x)
    row = Convolution(producer_of(y), conv.weights[:, :, None], conv.bias)
    settings = {
        name: [each for number in numbers for each in (first, number)]
        for name, first in _ACROSS_THE_ROW.items()
        if (numbers := node.attributes.get_ints(name))
    }
    row.write(model, row.weights, row.bias, **settings)
    align_channels(model, row.node)
    if activation := conv.activation:
        y = op.again(activation, y)
    producer_of(y := op.squeeze(y, 2)).meta[_SQUEEZED] = True
    return substitute(model, activation or node, y)


def has_odd_channels(node: ir.Node) -> bool:
    conv = Convolution.of(node)
    channels = conv.weights.shape[1] if conv and conv.groups == 1 and len(conv.kernel) == 2 else 0
    return channels > _BLOCK and bool(channels % _ALIGNMENT)


def align_channels(model: ir.Model, node: ir.Node) -> bool:
    """Adds zero channels to a convolution's input."""
    if not (has_odd_channels(node) and (conv := Convolution.of(node))):
        return False
    extra = -conv.weights.shape[1] % _ALIGNMENT
    node.replace_input_with(0, tape_at(model, node).pad_channels(input_of(node, 0), extra))
    conv.write(model, np.pad(conv.weights, [(0, 0), (0, extra), (0, 0), (0, 0)]), conv.bias)
    return True


def may_sum_rows(node: ir.Node) -> bool:
    return node.op_type in ("ReduceSum", "ReduceMean") and axes_of(node) in ([1], [-2])


def sum_as_product(model: ir.Model, node: ir.Node) -> bool:
    """A sum over the middle one of three axes -> a row of ones times the tensor.

    ONNX Runtime 1.32 has a vector kernel for that sum only with several samples in a batch.
    """
    x = input_of(node, 0)
    rows = x.shape[1] if x.shape and len(x.shape) == 3 and x.dtype == ir.DataType.FLOAT else None
    if not (may_sum_rows(node) and isinstance(rows, int) and rows):
        return False
    op, share = tape_at(model, node), 1 / rows if node.op_type == "ReduceMean" else 1
    y = name_after(op("MatMul", single(np.full((1, rows), share)), x), node)
    return substitute(
        model, node, y if node.attributes.get_int("keepdims", 1) else op.squeeze(y, 1)
    )
