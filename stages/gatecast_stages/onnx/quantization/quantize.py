"""Applies a recipe to an ONNX model."""

from dataclasses import replace
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.graph import Graph, Op, Quantized, Recipe
from gatecast_stages.onnx.attention.integer import quantize_attention
from gatecast_stages.onnx.model import graph_of, write
from gatecast_stages.onnx.proto import with_opset
from gatecast_stages.onnx.quantization.dynamic import quantize_dynamically
from gatecast_stages.onnx.quantization.integer_elu import shorten_elus
from gatecast_stages.onnx.quantization.integer_io import set_integer_io
from gatecast_stages.onnx.quantization.kernels import fuse_silu, hold_in_float, miscounts_padding
from gatecast_stages.onnx.quantization.static import (
    INTEGER_OPS,
    PASSING,
    insert_conversions,
    round_float_weights,
)
from gatecast_stages.onnx.quantization.weights import compress_weights
from gatecast_stages.quantization.exclusions import already_quantized, asked_for

PER_CHANNEL_OPSET = 13
SMALL_TYPES_OPSET = 21

_NO_ARITHMETIC = ("QuantizeLinear", "DequantizeLinear", "Shape", "Identity")


def quantize(original: ir.Model, graph: Graph, recipe: Recipe, destination: Path) -> Quantized:
    options, outcome = recipe.options, Quantized()
    small_types = options.weights == "int4" or options.activations == "int16"
    model = with_opset(original.clone(), SMALL_TYPES_OPSET if small_types else PER_CHANNEL_OPSET)
    if options.mode == "dynamic":
        quantize_attention(model, recipe)
        quantize_dynamically(model, recipe)
    elif options.mode == "static":
        outcome = _static(model, graph, recipe)
    elif options.activations:
        model = _computing_in_float16(model, recipe)
    else:
        compress_weights(model, recipe)
    passes.TopologicalSortPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    write(model, destination)
    return outcome


def _static(model: ir.Model, graph: Graph, recipe: Recipe) -> Quantized:
    if "silu" in recipe.options.keep_float:
        fuse_silu(model)
    unsafe = {str(node.name) for node in model.graph if miscounts_padding(node)}
    recipe = replace(recipe, float_ops=recipe.float_ops | unsafe)
    insert_conversions(model, recipe)
    round_float_weights(model, already_quantized(graph) - asked_for(graph, recipe.options), recipe)
    shorten_elus(model, recipe.float_ops)
    fusable = {op.name for op in graph.ops if op.type in INTEGER_OPS}
    hold_in_float(model, (recipe.float_ops & fusable) - already_quantized(graph))
    passes.TopologicalSortPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)  # The model may have come with a name that a conversion got.
    return Quantized(_float_ops(graph_of(model)), set_integer_io(model, recipe.options.io))


def _float_ops(graph: Graph) -> tuple[Op, ...]:
    """The ops that have no integer kernel, or a float input that is not dequantized."""

    def is_float(name: str) -> bool:
        producer = graph.producers.get(name)
        dequantized = producer is not None and producer.kind == "dequantize"
        return graph.tensors[name].dtype == "float32" and not dequantized

    def computes_in_float(op: Op) -> bool:
        if op.type in INTEGER_OPS:
            return any(map(is_float, op.inputs[: 1 if op.type in PASSING else None]))
        return op.type not in _NO_ARITHMETIC and any(map(is_float, op.outputs))

    return tuple(filter(computes_in_float, graph.ops))


def _computing_in_float16(model: ir.Model, recipe: Recipe) -> ir.Model:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    proto = ir.to_proto(ir.external_data.load_to_model(model))
    blocked = sorted(recipe.float_ops)
    halved: onnx.ModelProto = convert_float_to_float16(
        proto, keep_io_types=True, node_block_list=blocked
    )
    return ir.from_proto(halved)
