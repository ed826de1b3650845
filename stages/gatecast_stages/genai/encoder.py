"""Quantizes Whisper's encoder as `mode: dynamic` does.

On its 1,500 rows the low-bit kernels are no faster than float, and the dynamic ones three times.
"""

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from gatecast_stages.graph import Recipe
from gatecast_stages.onnx.attention.integer import quantize_attention
from gatecast_stages.onnx.attention.smoothing import smooth
from gatecast_stages.onnx.model import fix_names
from gatecast_stages.onnx.nodes import array_of, optional_input, replace_node
from gatecast_stages.onnx.quantization.dynamic import quantize_dynamically
from gatecast_stages.onnx.tape import CONTRIB, Tape
from gatecast_stages.runner import Array


def quantize_encoder(model: ir.Model, recipe: Recipe, clips: Sequence[Array], spare: Path) -> None:
    """Works in place. A copy of the model is written to `spare`."""
    for node in [node for node in model.graph if node.name not in recipe.float_ops]:
        if _is_plain_attention(node):
            _take_attention_apart(model, node)
        elif node.op_type == "SkipLayerNormalization" and not optional_input(node, 4):
            _take_norm_apart(model, node)
    fix_names(model)
    smooth(model, ([clip] for clip in clips), spare)
    quantize_attention(model, recipe)
    quantize_dynamically(model, recipe)


def _is_plain_attention(node: ir.Node) -> bool:
    if (node.domain, node.op_type) != (CONTRIB, "Attention") or any(node.inputs[3:]):
        return False
    given = {name for name, setting in node.attributes.items() if setting.value}
    even = len(set(node.attributes.get_ints("qkv_hidden_sizes", ()))) < 2
    return given <= {"num_heads", "scale", "mask_filter_value", "qkv_hidden_sizes"} and even


def _take_attention_apart(model: ir.Model, node: ir.Node) -> None:
    """Attention -> a layer and a MultiHeadAttention, so that each can be computed on integers."""
    op = Tape(model, node, str(node.name))
    heads, width = node.attributes.get_int("num_heads", 1), len(array_of(node, 1))
    packed = op("MatMul", *node.inputs[:2])
    if bias := optional_input(node, 2):
        packed = op("Add", packed, bias)
    parts = op.many("Split", packed, op.integers(width, width, width), outputs=3, axis=-1)
    for part in parts:  # The builder states the length only at the encoder's output.
        part.type, part.shape = ir.TensorType(ir.DataType.FLOAT), model.graph.outputs[0].shape
    scale = node.attributes.get_float("scale") or (width / heads) ** -0.5
    result = op("MultiHeadAttention", *parts, domain=CONTRIB, num_heads=heads, scale=scale)
    replace_node(node, result)


def _take_norm_apart(model: ir.Model, node: ir.Node) -> None:
    """The fused op is slower than its parts. Unlike an Add, a Sum is not fused with the norm."""
    op, epsilon = Tape(model, node, str(node.name)), node.attributes.get_float("epsilon", 1e-12)
    total = op("Sum", *node.inputs[:2])
    for value in node.outputs[3:]:
        value.replace_all_uses_with(total)
    node.resize_outputs(1)
    replace_node(node, op("LayerNormalization", total, *node.inputs[2:4], epsilon=epsilon))
