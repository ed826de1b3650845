"""A convolution with few filters -> one with more filters and a longer stride.

Kernels compute 16 or 32 filters at a time, so a layer with one filter wastes most of their work.
Here each filter is copied, shifted by one place each time, to give several neighbouring outputs at
once. These phases are then woven back into one axis.
"""

import math
from itertools import product

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.algebra.convolution import Convolution
from gatecast_stages.onnx.algebra.edits import name_after, single, substitute, tape_at
from gatecast_stages.onnx.nodes import input_of
from gatecast_stages.runner import Array

_BLOCK = 16
_ONE_BLOCK_COST = 1.6
"""A kernel with one block of filters waits for its inputs, and takes this much longer for each."""
_WEAVING_COST = 60
"""For each output, in multiplications."""
_WORTHWHILE = 0.75
_MIN_SAVED = 1_000_000
"""Multiplications. About as long as the added ops take to start."""
_MAX_ADDED_WEIGHTS = 40_000
_PHASES = (2, 4, 8, 16, 32)


def has_few_filters(node: ir.Node) -> bool:
    conv = Convolution.of(node, shared=True)
    return bool(conv and _best_split(conv))


def _best_split(conv: Convolution) -> tuple[int, int, float] | None:
    """The spatial axis, the number of phases, and the multiplications saved at each place."""
    if not conv.is_plain or conv.pads is None or len(conv.kernel) > 2:
        return None
    filters, taps = len(conv.weights), conv.weights[0].size

    def work(count: int, length: float) -> float:
        blocks = math.ceil(count / _BLOCK)
        return length * _BLOCK * (blocks if blocks > 1 else _ONE_BLOCK_COST)

    costs = {}
    for axis, phases in product(range(len(conv.kernel)), _PHASES):
        longer = taps * (1 + (phases - 1) * conv.strides[axis] / conv.kernel[axis])
        if filters * (phases * longer - taps) <= _MAX_ADDED_WEIGHTS:
            costs[axis, phases] = work(filters * phases, longer) / phases + _WEAVING_COST * filters
    best = min(costs, key=costs.__getitem__, default=None)
    if not best or costs[best] > _WORTHWHILE * work(filters, taps):
        return None
    return *best, work(filters, taps) - costs[best]


def split_phases(model: ir.Model, node: ir.Node) -> bool:
    conv, shape = Convolution.of(node, shared=True), list(node.outputs[0].shape or ())[2:]
    sizes = [size for size in shape if isinstance(size, int)]
    split = _best_split(conv) if conv and len(sizes) == len(conv.kernel) else None
    if not (conv and conv.pads and split):
        return False
    axis, phases, saved = split
    if saved * math.prod(sizes) < _MIN_SAVED or sizes[axis] < 2 * phases:
        return False
    filters, stride, steps = len(conv.weights), conv.strides[axis], math.ceil(sizes[axis] / phases)
    strides, pads = conv.strides, conv.pads
    strides[axis] *= phases
    pads[len(sizes) + axis] += (steps * phases - sizes[axis]) * stride
    op, bias = tape_at(model, node), np.repeat(conv.bias, phases)
    weights = single(_shifted_copies(conv.weights, 2 + axis, phases, stride))
    x, kernel = input_of(node, 0), weights.shape[2:]
    y = op("Conv", x, weights, bias, strides=strides, pads=pads, kernel_shape=kernel)
    y = name_after(y, node)
    if activation := conv.activation:
        y = op.again(activation, y)
    before, after = sizes[:axis], sizes[axis + 1 :]
    apart = [-1, phases, math.prod(before) * steps, *([math.prod(after)] if after else [])]
    y = op("Transpose", op("Reshape", y, op.integers(*apart)), perm=[0, 2, 1, 3][: len(apart)])
    y = op("Reshape", y, op.integers(-1, filters, *before, steps * phases, *after))
    if steps * phases > sizes[axis]:
        y = op.first(y, sizes[axis], 2 + axis)
    return substitute(model, activation or node, y)


def _shifted_copies(weights: Array, axis: int, phases: int, stride: int) -> Array:
    """Each filter's copies follow one another."""
    widths, copies = [(0, 0)] * weights.ndim, []
    for phase in range(phases):
        widths[axis] = phase * stride, (phases - 1 - phase) * stride
        copies.append(np.pad(weights, widths))
    return np.stack(copies, axis=1).reshape(-1, *copies[0].shape[1:])
