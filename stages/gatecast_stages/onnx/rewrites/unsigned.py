"""int8 activations -> uint8 ones, with 128 added to each zero point. The real numbers are the same.

On x86, ONNX Runtime 1.32 does this by itself for a tensor with one reader. Around any other, such
as the input of a residual block, it leaves the layers in float.
"""

from functools import partial

import numpy as np
import onnx_ir as ir

from gatecast_stages.onnx.layers import has_depthwise_kernel
from gatecast_stages.onnx.model import add_constant
from gatecast_stages.onnx.nodes import array_of, constant_of, input_of, made_by, optional_input
from gatecast_stages.onnx.rewriting import rewrite
from gatecast_stages.quantization.weights import PORTABLE_LEVELS


def unsign(model: ir.Model) -> int:
    """Make the activations unsigned where one has several readers, and count them."""
    rounding = (node for node in model.graph if _rounds_to_int8(node))
    signed = [node for node in rounding if constant_of(node.inputs[0]) is None]
    shared = [node for node in signed if len(_readers(node)) > 1]
    if not shared:
        return 0
    for node in signed:
        _round_to_uint8(model, node)
    for node in shared:
        for layer in filter(None, (_giver(node), *_readers(node))):
            _keep_from_saturating(model, layer)
    return len(signed)


def _rounds_to_int8(node: ir.Node) -> bool:
    """Whether it gives signed integers that nothing sees but its DequantizeLinears."""
    if node.op_type != "QuantizeLinear":
        return False
    readers = node.outputs[0].consumers()
    hidden = all(reader.op_type == "DequantizeLinear" for reader in readers)
    known = all(_is_int8(optional_input(conversion, 2)) for conversion in (node, *readers))
    return hidden and known and not node.outputs[0].is_graph_output()


def _round_to_uint8(model: ir.Model, quantize: ir.Node) -> None:
    for conversion in (quantize, *quantize.outputs[0].consumers()):
        _shift(model, conversion, 2)
    quantize.attributes.pop("output_dtype", None)
    quantize.outputs[0].type = ir.TensorType(ir.DataType.UINT8)


def _readers(quantize: ir.Node) -> list[ir.Node]:
    """The node behind each use of the restored tensor."""
    restored = (node.outputs[0] for node in quantize.outputs[0].consumers())
    return [use.node for value in restored for use in value.uses()]


def _giver(quantize: ir.Node) -> ir.Node | None:
    """The layer whose result is quantized, past a clamp, which the runtime drops."""
    value = input_of(quantize, 0)
    clamp = made_by(value, "Relu") or made_by(value, "Clip")
    return (input_of(clamp, 0) if clamp else value).producer()


def _keep_from_saturating(model: ir.Model, layer: ir.Node) -> None:
    """Make a layer's weights unsigned too, now that it runs on integers. Without VNNI, products of
    uint8 and 8-bit signed weights can saturate, and those of two unsigned numbers cannot."""
    if layer.op_type not in ("Conv", "Gemm", "MatMul"):
        return
    restoring = made_by(layer.inputs[1], "DequantizeLinear")
    # Quantization-aware training leaves the weights in float, behind a conversion of their own.
    rounding = made_by(restoring.inputs[0], "QuantizeLinear") if restoring else None
    if rounding and _rounds_to_int8(rounding):
        _round_to_uint8(model, rounding)
    if not restoring or not all(_is_int8(optional_input(restoring, index)) for index in (0, 2)):
        return
    weights = array_of(restoring, 0)
    depthwise = has_depthwise_kernel(layer, weights)
    if not depthwise and max(int(weights.max()), -int(weights.min())) > PORTABLE_LEVELS:
        _shift(model, restoring, 0)
        _shift(model, restoring, 2)


def _is_int8(value: ir.Value | None) -> bool:
    return (tensor := constant_of(value)) is not None and tensor.dtype == ir.DataType.INT8


def _shift(model: ir.Model, node: ir.Node, index: int) -> None:
    """Add 128 to an input, as a new constant: a weight and an activation may share one."""
    unsigned = np.asarray(array_of(node, index).astype(np.int16) + 128, np.uint8)
    name = f"{node.name}/unsigned_{index}"
    node.replace_input_with(index, add_constant(model, name, unsigned))


run = partial(rewrite, edit=unsign)
