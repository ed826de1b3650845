"""A BatchNormalization as the `x * scale + shift` that it comes to."""

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.nodes import constant_of, values_of
from gatecast_stages.runner import Array


def scale_and_shift(node: ir.Node) -> tuple[Array, Array] | None:
    """Gives a value of each for every channel, in float64.

    It gives None where the op uses each batch's own statistics, or a parameter is no constant row.
    """
    if node.outputs[1:] or node.attributes.get_int("training_mode"):
        return None
    tensors = map(constant_of, node.inputs[1:])
    rows = [values_of(tensor).astype(np.float64) for tensor in tensors if tensor is not None]
    if [row.ndim for row in rows] != [1] * 4:
        return None
    gain, shift, mean, variance = rows
    scale = gain / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
    return scale, shift - mean * scale
