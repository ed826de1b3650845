"""RELU(x) + a * (x - |x|) -> PRELU(x), and the like for MINIMUM(x, 0) and RELU(-x).

TensorFlow 1 had no such op. Its parts would each be rounded in int8, and each pass over the data.
"""

import numpy as np

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.rewrites import Producers


def fuse_prelu(model: Flatbuffer, op: Operator, producers: Producers) -> list[Operator] | None:
    if not _is(model, op, "ADD") or model.dtype(op.outputs[0]) != "float32":
        return None
    for above, below in (op.inputs, op.inputs[::-1]):
        if not _is(model, producers.get(above), "RELU"):
            continue
        x, slope = producers[above].inputs[0], np.ones(1, np.float32)
        while _is(model, producers.get(below), "MUL"):
            data, factor = sorted(producers[below].inputs, key=model.is_constant)
            if not model.is_constant(factor):
                break
            below, slope = data, slope * model.constant(factor)
        scale = _times_negative_part(model, producers.get(below), x, producers)
        if scale and model.shape(op.outputs[0]) == model.shape(x):
            slopes = model.add_constant(f"{model.name(op.outputs[0])}/slopes", slope * scale)
            return [model.make_op("PRELU", [x, slopes], op.outputs)]
    return None


def _times_negative_part(model: Flatbuffer, op: Operator, x: int, producers: Producers) -> int:
    """Gives the k for which the op computes k * min(x, 0), or else 0."""

    def takes_x(tensor: int, type: str) -> bool:
        return _is(model, producers.get(tensor), type) and producers[tensor].inputs[0] == x

    if _is(model, op, "SUB") and op.inputs[0] == x and takes_x(op.inputs[1], "ABS"):
        return 2
    if _is(model, op, "RELU") and takes_x(op.inputs[0], "NEG"):
        return -1
    if _is(model, op, "MINIMUM") and op.inputs[0] == x and model.is_constant(op.inputs[1]):
        return int(not model.constant(op.inputs[1]).any())
    return 0


def _is(model: Flatbuffer, op: Operator, type: str) -> bool:
    """Whether there is an op of this type, with no activation of its own."""
    if op is None or model.type_of(op) != type:
        return False
    return not getattr(op.builtinOptions, "fusedActivationFunction", 0)
