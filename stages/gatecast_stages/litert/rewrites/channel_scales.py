"""Sums and products with a constant for each channel -> one depthwise convolution.

That is what is left of a batch normalisation with no convolution before it. In int8, each of its
constants would get one step for all channels, and each op would round again.
"""

from dataclasses import dataclass

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.rewrites import Producers, apply
from gatecast_stages.options import RewriteOptions
from gatecast_stages.runner import Array
from gatecast_stages.stage import Job, Product


@dataclass(frozen=True)
class _Line:
    """`source * scale + shift`."""

    source: int
    scale: Array
    shift: Array


class Fold:
    def __init__(self) -> None:
        self._lines: dict[int, _Line] = {}

    def __call__(self, model: Flatbuffer, op: Operator, _: Producers) -> list[Operator] | None:
        if not (line := self._line(model, op)):
            return None
        (result,) = op.outputs
        clamp = getattr(op.builtinOptions, "fusedActivationFunction", 0)
        if not clamp:
            self._lines[result] = line
        if not np.ptp(line.scale):
            return None  # One factor for all channels is exact in int8, and a plain sum is quicker.
        name = model.name(result)
        weights = model.add_constant(f"{name}/scale", line.scale.reshape(1, 1, 1, -1))
        inputs = [line.source, weights, model.add_constant(f"{name}/shift", line.shift)]
        options = schema.DepthwiseConv2DOptionsT(
            strideW=1, strideH=1, depthMultiplier=1, fusedActivationFunction=clamp
        )
        return [model.make_op("DEPTHWISE_CONV_2D", inputs, [result], options)]

    def _line(self, model: Flatbuffer, op: Operator) -> _Line | None:
        kind = model.type_of(op)
        if kind not in ("ADD", "SUB", "MUL") or sum(map(model.is_constant, op.inputs)) != 1:
            return None
        data, other = sorted(op.inputs, key=model.is_constant)
        shape, constant = model.shape(data), model.constant(other)
        if model.dtype(data) != "float32" or len(shape) != 4 or not (channels := shape[-1]):
            return None
        by_channel = constant.size == channels and constant.shape[-1:] == (channels,)
        if constant.ndim > 4 or not (by_channel or constant.size == 1):
            return None
        ones, values = np.ones(channels, np.float32), constant.ravel()
        line = self._lines.get(data) or _Line(data, ones, 0 * ones)
        if kind == "MUL":
            return _Line(line.source, line.scale * values, line.shift * values)
        if kind == "SUB" and data == op.inputs[1]:
            return _Line(line.source, -line.scale, values - line.shift)
        return _Line(line.source, line.scale, line.shift + (values if kind == "ADD" else -values))


def run(job: Job[RewriteOptions]) -> Product:
    return apply(job, [Fold()])
