"""Elementwise ops between convolutions -> depthwise convolutions of one tap.

ONNX Runtime keeps the tensors between convolutions in blocks of channels. Around an op that has a
constant for each channel it changes the layout twice, and its PRelu goes one value at a time.
Convolutions stay in the blocks, take in a Relu or a sum, and have an int8 kernel.
"""

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.algebra.curves import POINTS, agree, curve_up_to
from gatecast_stages.onnx.algebra.edits import floats_of, name_after, single, substitute, tape_at
from gatecast_stages.onnx.algebra.scales import SCALING, per_channel, scaling_up_to
from gatecast_stages.onnx.nodes import (
    input_of,
    integers_of,
    made_by,
    number_of,
    optional_input,
    shaped_like,
)
from gatecast_stages.onnx.tape import Tape
from gatecast_stages.runner import Array


def may_be_prelu(node: ir.Node) -> bool:
    return node.op_type in ("PRelu", "Abs", "Neg", "Min", "Max")


def reads_scaled(node: ir.Node) -> bool:
    maker = input_of(node, 0).producer() if node.op_type == "Conv" else None
    return bool(maker and maker.op_type in SCALING and _has_constant(maker))


def adds_padded(node: ir.Node) -> bool:
    return node.op_type == "Add" and any(made_by(value, "Pad") for value in node.inputs)


def prelu_as_convolutions(model: ir.Model, node: ir.Node) -> bool:
    """PRelu(x, a) -> x + (1 - a) * Relu(-x), from one op or from any way to spell it out."""
    curve = curve_up_to(node)
    if not (curve and (channels := _channels(x := curve.source))):
        return False
    if len(curve.nodes) == 1 and node.op_type != "PRelu":
        return False
    if any(per_channel(constant, x) is None for constant in curve.constants):
        return False
    slopes = -curve.at(-np.ones((1, channels, 1, 1)))
    points = POINTS.reshape(-1, 1, 1, 1)
    expected = np.where(points < 0, slopes * points, points)
    if not agree(curve.at(points), expected):
        return False
    op = tape_at(model, node)
    below = shaped_like(op("Relu", _scaled(op, x, -np.ones(1))), x)
    y = op("Add", _scaled(op, below, 1 - slopes.ravel()), x)
    return substitute(model, node, name_after(y, node))


def scaling_as_convolution(model: ir.Model, node: ir.Node) -> bool:
    """x * scale + shift -> one convolution, where another one or a pool reads it."""
    readers = {reader.op_type for reader in node.outputs[0].consumers()}
    run = scaling_up_to(node) if readers & {"Conv", "AveragePool", "GlobalAveragePool"} else None
    if not (run and run.source.producer() and _channels(run.source)):
        return False
    y = _scaled(tape_at(model, node), run.source, run.scale, run.shift)
    return substitute(model, node, name_after(y, node))


def padding_as_convolution(model: ir.Model, node: ir.Node) -> bool:
    """Zero channels for a shortcut -> a 1 x 1 convolution that copies the others."""
    x, pads = input_of(node, 0), integers_of(optional_input(node, 1)) or []
    zeros = node.attributes.get_string("mode", "constant") == "constant"
    if not (zeros and number_of(optional_input(node, 2), absent=0) == 0 and len(pads) == 8):
        return False
    before, after = pads[1::4]
    only_channels = sum(map(abs, pads)) == before + after and not optional_input(node, 3)
    if not (only_channels and x.producer() and (channels := _channels(x))):
        return False
    copying = np.eye(before + channels + after, channels, -before)[:, :, None, None]
    y = tape_at(model, node)("Conv", x, single(copying), kernel_shape=[1, 1])
    return substitute(model, node, name_after(y, node))


def _has_constant(node: ir.Node) -> bool:
    return any(floats_of(value) is not None for value in node.inputs)


def _channels(x: ir.Value) -> int | None:
    """How many a float32 picture has."""
    is_picture = x.dtype == ir.DataType.FLOAT and len(x.shape or ()) == 4 and floats_of(x) is None
    return x.shape[1] if is_picture and x.shape and isinstance(x.shape[1], int) else None


def _scaled(op: Tape, x: ir.Value, scale: Array, shift: Array | None = None) -> ir.Value:
    count = _channels(x) or 1
    weights = np.broadcast_to(scale, count).reshape(-1, 1, 1, 1)
    bias = np.broadcast_to(0 if shift is None else shift, count)
    y = op("Conv", x, single(weights), single(bias), group=count, kernel_shape=[1, 1])
    return shaped_like(y, x)
