"""Puts ONNX Runtime's low-bit ops in the place of those that read a matrix."""

from typing import Any

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.lowbit.blocks import Rounded
from gatecast_stages.onnx.lowbit.matrices import Matrix
from gatecast_stages.onnx.model import add_constant
from gatecast_stages.onnx.nodes import replace_node
from gatecast_stages.onnx.tape import CONTRIB, Tape
from gatecast_stages.runner import Array

_INTEGERS = 4
"""The `accuracy_level` at which each block of inputs is rounded to int8. At the others, a
layer is no faster than in float. Unlike MatMulInteger, it cannot saturate on x86 without VNNI."""


def store(model: ir.Model, matrix: Matrix, rounded: Rounded) -> None:
    """Works in place. A tied table's lookups and its layer read the same constants."""
    grid, (inputs, outputs), name = rounded.grid, matrix.shape, str(matrix.value.name)
    settings: dict[str, Any] = {"bits": grid.bits, "block_size": grid.block}
    padded = np.pad(rounded.levels.T, ((0, 0), (0, -inputs % grid.block)))
    packed = _packed(padded, grid.bits).reshape(outputs, len(grid.steps), -1)
    levels = add_constant(model, f"{name}/levels", packed)
    zeros = (
        add_constant(model, f"{name}/zeros", _packed(grid.zeros.T, 4)) if grid.bits == 4 else None
    )
    # Narrower steps behind a Cast would save a tenth of the file. But where ONNX Runtime 1.32 does
    # not fold that Cast, as with its optimizations off, the kernel silently gives zeros.
    steps = add_constant(model, f"{name}/steps", np.ascontiguousarray(grid.steps.T))
    for node in matrix.layers:
        own: dict[str, Any] = dict(settings, K=inputs, N=outputs, accuracy_level=_INTEGERS)
        op = Tape(model, node, str(node.name))
        replace_node(
            node, op("MatMulNBits", node.inputs[0], levels, steps, zeros, domain=CONTRIB, **own)
        )
    for node in matrix.lookups:
        op = Tape(model, node, str(node.name))
        given = (op("Reshape", levels, op.integers(outputs, -1)), node.inputs[1], steps, zeros)
        rows = op("GatherBlockQuantized", *given, domain=CONTRIB, quantize_axis=1, **settings)
        if inputs % grid.block:
            rows = op.first(rows, inputs, -1)
        replace_node(node, rows)


def _packed(levels: Array, bits: int) -> Array:
    """Rows of bytes. At 4 bits each holds two levels, the first in its low half."""
    levels = levels.astype(np.uint8, order="C")
    if bits == 8:
        return levels
    pairs = np.pad(levels, ((0, 0), (0, levels.shape[1] % 2)))
    return np.asarray(pairs[:, ::2] | pairs[:, 1::2] << 4)
