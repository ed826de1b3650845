"""Joins a convolution with the linear op before it."""

from itertools import product

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.algebra.convolution import Convolution
from gatecast_stages.onnx.algebra.edits import private_maker, read_instead
from gatecast_stages.onnx.algebra.moves import TO_THE_END, ranges_of
from gatecast_stages.onnx.nodes import input_of

_CORNERS = list(product((0, 1), repeat=2))


def join_pointwise(model: ir.Model, node: ir.Node) -> bool:
    """A convolution and a 1 x 1 one after it -> one, where that has fewer weights than the two."""
    first = Convolution.of(private_maker(node.inputs[0], "Conv"))
    second = Convolution.of(node) if first and first.groups == 1 else None
    if not (first and second and second.is_pointwise):
        return False
    mixing = second.weights.reshape(len(second.weights), -1).astype(np.float64)
    if len(mixing) * first.weights[0].size >= first.weights.size + mixing.size:
        return False
    second.write(model, np.tensordot(mixing, first.weights, 1), mixing @ first.bias + second.bias)
    node.attributes.clear()
    node.attributes.update(first.node.attributes)
    read_instead(node, 0, input_of(first.node, 0))
    return True


def absorb_space_to_depth(model: ir.Model, node: ir.Node) -> bool:
    """A convolution of each 2 x 2 block's pixels as channels -> one with twice the kernel and the
    stride, on the picture itself. It has the same weights. YOLO's Focus stem is such a layer."""
    maker = private_maker(node.inputs[0], "Concat", "SpaceToDepth")
    found = _blocks(maker) if maker else None
    conv = Convolution.of(node) if found else None
    if not (found and conv and conv.is_plain and conv.pads and len(conv.kernel) == 2):
        return False
    (picture, corners), (height, width) = found, conv.kernel
    parts = np.split(conv.weights, len(corners), axis=1)
    weights = np.zeros((*parts[0].shape[:2], 2 * height, 2 * width))
    for (row, column), part in zip(corners, parts, strict=True):
        weights[:, :, row::2, column::2] = part
    strides, pads = ([2 * n for n in numbers] for numbers in (conv.strides, conv.pads))
    conv.write(model, weights, conv.bias, strides=strides, pads=pads)
    read_instead(node, 0, picture)
    return True


def _blocks(node: ir.Node) -> tuple[ir.Value, list[tuple[int, ...]]] | None:
    """The picture, and the place in a block that each group of channels is from."""
    if node.op_type == "SpaceToDepth":
        plain = node.attributes.get_string("mode", "DCR") == "DCR"
        fits = plain and node.attributes.get_int("blocksize") == 2
        return (input_of(node, 0), _CORNERS) if fits else None
    if node.attributes.get_int("axis") not in (1, -3) or len(node.inputs) != len(_CORNERS):
        return None
    pictures, corners = zip(*map(_corner, filter(None, node.inputs)), strict=True)
    fits = len(set(pictures)) == 1 and sorted(corners) == _CORNERS
    return (pictures[0], list(corners)) if fits else None


def _corner(value: ir.Value) -> tuple[ir.Value, tuple[int, ...]]:
    """What slices take every second row and column of, and where they start."""
    starts: dict[int, int] = {}
    while (node := value.producer()) and (ranges := ranges_of(node)):
        for axis, (start, stop, step) in ranges.items():
            if axis in starts or (stop, step) != (TO_THE_END, 2):
                return value, ()
            starts[axis] = start
        value = input_of(node, 0)
    return value, (starts[2], starts[3]) if starts.keys() == {2, 3} else ()
