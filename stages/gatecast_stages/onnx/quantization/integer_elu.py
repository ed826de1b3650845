"""Elu(x) = Relu(x) + Min(Exp(x), 1) - 1, for an Elu between two uint8 tensors.

`vectorise-elu` leaves seven passes over floats there. This form has three: the rounding of the
exponential saturates at 1, and its zero point does the subtraction.
"""

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.model import add_constant
from gatecast_stages.onnx.nodes import constant_of, made_by, number_of, only_reader, optional_input

_TOP = 255


def shorten_elus(model: ir.Model, float_ops: frozenset[str]) -> None:
    """The nodes that it replaces are left unused."""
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
    def op(kind: str, role: str, dtype: ir.DataType, *inputs: ir.Value | None) -> ir.Value:
        result = ir.val(f"{node.name}/{role}", dtype, node.outputs[0].shape)
        model.graph.insert_before(node, ir.node(kind, inputs, outputs=[result], name=result.name))
        return result

    def grid(zero: int) -> list[ir.Value]:
        arrays = (np.array(1 / _TOP, np.float32), np.array(zero, np.uint8))
        return [add_constant(model, f"{node.name}/grid", array) for array in arrays]

    real, integer = ir.DataType.FLOAT, ir.DataType.UINT8
    levels, step, zero = source.inputs
    power = op("Exp", "power", real, node.inputs[0])
    curve = op("QuantizeLinear", "curve", integer, power, *grid(0))
    below = op("DequantizeLinear", "below", real, curve, *grid(_TOP))
    line = op("Clip", "line", integer, levels, zero)
    node.op_type = "Add"
    node.replace_input_with(0, op("DequantizeLinear", "above", real, line, step, zero))
    node.replace_input_with(1, below)


def _is_uint8(conversion: ir.Node) -> bool:
    zero = constant_of(optional_input(conversion, 2))
    return zero is not None and zero.dtype == ir.DataType.UINT8 and not len(zero.shape)
