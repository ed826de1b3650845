"""Finds the outputs whose steps are too fine for LiteRT's integer kernels.

A kernel multiplies its result by the ratio of its inputs' step to its output's. XNNPACK takes on a
layer whose ratio is 256 or more, and then fails to load the model. The plain kernels refuse a
hard-swish from 128, and end the process over a sum with a much larger ratio.
"""

import math

import numpy as np

from gatecast_stages.litert.flatbuffer import Flatbuffer

_ROOM = 1.25
_PRODUCTS = (
    "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL", "MUL",
)  # fmt: skip
_LIMITS = {**dict.fromkeys((*_PRODUCTS, "ADD", "SUB"), 255), "HARD_SWISH": 127}


def too_fine(model: Flatbuffer) -> dict[str, float]:
    """By tensor, how many times as wide its range has to be."""

    def steps(tensors: list[int]) -> list[float]:
        """Each tensor's coarsest step. A bias has 32 bits, and no part in the ratio."""
        narrow = (t for t in tensors if t >= 0 and model.dtype(t) in ("int8", "int16"))
        scales = (getattr(model.tensors[tensor].quantization, "scale", None) for tensor in narrow)
        return [float(np.max(scale)) for scale in scales if scale is not None]

    found = {}
    for op in (op for op in model.ops if model.type_of(op) in _LIMITS):
        if (inputs := steps(op.inputs)) and (output := steps(op.outputs)):
            unit = math.prod(inputs) if model.type_of(op) in _PRODUCTS else max(inputs)
            if (excess := unit / output[0] / _LIMITS[model.type_of(op)]) > 1:
                found[model.name(op.outputs[0])] = _ROOM * excess
    return found
