"""The rules of LiteRT's integer kernels, and the grids of numbers that they compute on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gatecast_stages.runner import Array


class LayerInputs(NamedTuple):
    """Where a layer has its data and its bias. The weights are always its second input."""

    data: int
    bias: int
    channel_axis: int
    """The axis of the weights that has a step for each entry."""


LAYERS = {
    "CONV_2D": LayerInputs(0, 2, 0),
    "DEPTHWISE_CONV_2D": LayerInputs(0, 2, 3),
    "FULLY_CONNECTED": LayerInputs(0, 2, 0),
    "TRANSPOSE_CONV": LayerInputs(2, 3, 0),
}
DYNAMIC = ("CONV_2D", "FULLY_CONNECTED")
"""XNNPACK can round these layers' float inputs by itself, to the range that each call has."""

REARRANGING = frozenset({
    "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "PAD",
    "MIRROR_PAD", "BROADCAST_TO", "RESIZE_NEAREST_NEIGHBOR", "TILE", "SPACE_TO_BATCH_ND",
    "BATCH_TO_SPACE_ND", "REVERSE_V2",
})  # fmt: skip
SELECTING = frozenset(
    {"SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "UNPACK", "GATHER", "GATHER_ND"}
)
COPYING = REARRANGING | SELECTING | {
    "MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_BILINEAR", "REDUCE_MIN", "REDUCE_MAX",
}  # fmt: skip
"""Every output has to be on the input's grid."""
JOINING = frozenset({
    "CONCATENATION", "PACK", "MAXIMUM", "MINIMUM", "PADV2", "SELECT", "SELECT_V2",
    "DYNAMIC_UPDATE_SLICE",
})  # fmt: skip
"""Every input has to be on the output's grid."""
SQUASHING = {"LOGISTIC": 0, "SOFTMAX": 0, "TANH": -1}
"""The output's grid is fixed, and runs from this value to 1."""
RESCALING = frozenset({
    "ADD", "SUB", "MUL", "MEAN", "SUM", "RELU", "RELU6", "RELU_N1_TO_1",
    "LEAKY_RELU", "HARD_SWISH",
})  # fmt: skip
"""Each input and output has a grid of its own."""
LAST_RESORT = frozenset({
    "RSQRT", "SQRT", "SQUARED_DIFFERENCE", "DIV", "PRELU", "ABS", "EXP", "GELU", "SOFTMAX",
    "BATCH_MATMUL",
})  # fmt: skip
"""XNNPACK has these only in float, which is quicker and keeps small values."""
ONLY_8_BITS = frozenset({
    "HARD_SWISH", "SQUARED_DIFFERENCE", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "PRELU", "RELU_N1_TO_1",
    "TILE",
})  # fmt: skip

_PRODUCTS = (*LAYERS, "BATCH_MATMUL", "MUL")
_MAX_RATIOS = {**dict.fromkeys((*_PRODUCTS, "ADD", "SUB"), 255), "HARD_SWISH": 127}
"""A kernel multiplies its result by the ratio of its inputs' step to its output's. XNNPACK takes on
a layer whose ratio is 256 or more, and then fails to load the model. The plain kernels refuse a
hard-swish from 128, and end the process over a sum with a much larger ratio."""
FINEST_STEP = 1e-12


class Grid(NamedTuple):
    """What a tensor's integers stand for. 16-bit kernels need a zero point of 0."""

    dtype: str
    step: float
    zero: int = 0

    @classmethod
    def spanning(cls, low: float, high: float, dtype: str) -> "Grid":
        low, high = min(float(low), 0), max(float(high), 0)
        if dtype == "int16":
            return cls(dtype, max(-low, high) / 32767 or 1)
        step = max((high - low) / 255, FINEST_STEP) if high > low else 1 / 255
        return cls(dtype, step, round(-128 - low / step))

    @classmethod
    def squashed(cls, type: str, dtype: str) -> "Grid":
        if dtype == "int16":
            return cls(dtype, 1 / 32768)
        return cls(dtype, 1 / 128) if SQUASHING[type] else cls(dtype, 1 / 256, -128)

    def rounded(self, values: Array) -> Array:
        limits = np.iinfo(self.dtype)
        whole = np.rint(values / np.float64(self.step)) + self.zero
        return np.asarray(whole.clip(limits.min, limits.max), self.dtype)

    def within_reach(self, type: str, steps: Sequence[float]) -> "Grid":
        """Returns this grid, made as coarse as the op's kernel needs for inputs of these steps."""
        unit = math.prod(steps) if type in _PRODUCTS else max(steps)
        return self._replace(step=max(self.step, unit / _MAX_RATIOS.get(type, math.inf)))
