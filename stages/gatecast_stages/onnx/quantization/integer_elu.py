"""Elu(x) = Relu(x) + Min(Exp(x), 1) - 1, for an Elu between two uint8 tensors.

`vectorise-elu` leaves seven passes over floats there. This form has three: the rounding of the
exponential saturates at 1, and its zero point does the subtraction.
"""

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.nodes import constant_of, made_by, number_of, only_reader, optional_input
from gatecast_stages.onnx.tape import Tape

_TOP = 255


def shorten_elus(model: ir.Model, float_ops: frozenset[str]) -> None:
    """Rewrite each such Elu. The nodes that it replaces are left unused."""
    for node in [n for n in model.graph if n.op_type == "Max" and n.name not in float_ops]:
        source = made_by(node.inputs[0], "DequantizeLinear")
        rounding = only_reader(node.outputs[0], ["QuantizeLinear"])
        if not (source and rounding and _is_uint8(source) and _is_uint8(rounding)):
            continue
        # The exponential is rounded to 1/255, which must be no coarser than the result is.
        if _is_elu(node) and number_of(rounding.inputs[1]) >= 1 / _TOP:
            _shorten(model, node, source)


def _is_elu(node: ir.Node) -> bool:
    """Whether this is Max(x, Exp(Min(x, 0)) - 1)."""
    minus = made_by(node.inputs[-1], "Sub")
    power = minus and made_by(minus.inputs[0], "Exp")
    least = power and made_by(power.inputs[0], "Min")
    if not (minus and least and len(node.inputs) == len(least.inputs) == 2):
        return False
    numbers = (number_of(least.inputs[1]), number_of(minus.inputs[1]))
    return least.inputs[0] is node.inputs[0] and numbers == (0, 1)


def _shorten(model: ir.Model, node: ir.Node, source: ir.Node) -> None:
    op, fine = Tape(model, node, str(node.name)), np.float32(1 / _TOP)
    levels, step, zero = source.inputs
    power = op("Exp", node.inputs[0])
    power.dtype = ir.DataType.FLOAT  # So that it counts among the ops that compute in float.
    curve = op("QuantizeLinear", power, fine, np.uint8(0))
    node.op_type = "Add"
    node.replace_input_with(0, op("DequantizeLinear", op("Clip", levels, zero), step, zero))
    node.replace_input_with(1, op("DequantizeLinear", curve, fine, np.uint8(_TOP)))


def _is_uint8(conversion: ir.Node) -> bool:
    zero = constant_of(optional_input(conversion, 2))
    return zero is not None and zero.dtype == ir.DataType.UINT8 and not len(zero.shape)
