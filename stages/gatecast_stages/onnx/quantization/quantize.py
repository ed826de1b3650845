"""Applies a recipe to an ONNX model."""

from dataclasses import replace
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.graph import WEIGHTED, Graph, Op, Quantized, Recipe
from gatecast_stages.onnx.attention.integer import quantize_attention
from gatecast_stages.onnx.control_flow.bodies import bodies_of, drop_unused_weights
from gatecast_stages.onnx.control_flow.opening import close_branches
from gatecast_stages.onnx.loading.versions import with_integer_kernels
from gatecast_stages.onnx.model import fix_names, graph_of, write
from gatecast_stages.onnx.proto import with_opset
from gatecast_stages.onnx.quantization.dynamic import (
    quantize_dense_layers,
    quantize_dynamically,
    quantize_embeddings,
)
from gatecast_stages.onnx.quantization.integer_elu import shorten_elus
from gatecast_stages.onnx.quantization.integer_io import set_integer_io
from gatecast_stages.onnx.quantization.kernels import (
    fuse_silu,
    hold_in_float,
    shield_branches,
    suit_pool,
)
from gatecast_stages.onnx.quantization.static import (
    INTEGER_OPS,
    PASSING,
    insert_conversions,
    round_float_weights,
)
from gatecast_stages.onnx.quantization.weights import compress_weights
from gatecast_stages.onnx.tied_weights import tie
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.quantization.exclusions import (
    already_quantized,
    asked_for,
    joined_to,
    must_be_integer,
)

PER_CHANNEL_OPSET = 13
SMALL_TYPES_OPSET = 21

_DYNAMIC = ("MatMulInteger", "DynamicQuantizeLSTM")
_NO_ARITHMETIC = ("QuantizeLinear", "DequantizeLinear", "Shape", "Identity")


def quantize(original: ir.Model, graph: Graph, recipe: Recipe, destination: Path) -> Quantized:
    options, outcome = recipe.options, Quantized()
    small_types = options.weights == "int4" or options.activations == "int16"
    model = with_opset(original.clone(), SMALL_TYPES_OPSET) if small_types else original.clone()
    if options.mode in ("static", "dynamic"):
        model = with_integer_kernels(with_opset(model, PER_CHANNEL_OPSET))
    for number, node in enumerate(model.graph):  # Or one might get a name that the recipe means.
        node.name = node.name or f"converted_{node.op_type}_{number}"
    if options.mode == "dynamic":
        quantize_attention(model, recipe)
        quantize_dynamically(model, recipe)
    elif options.mode == "static":
        outcome = _static(model, graph, recipe)
    elif options.activations:
        model = _computing_in_float16(model, recipe)
    else:
        tie(model)
        compress_weights(model, recipe)
    passes.TopologicalSortPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    drop_unused_weights(model)
    tie(model)
    if options.mode == "static":
        shield_branches(model)
    close_branches(model)
    fix_names(model)
    write(model, destination)
    return outcome


def _static(model: ir.Model, graph: Graph, recipe: Recipe) -> Quantized:
    if "silu" in recipe.options.keep_float:
        fuse_silu(model)
    unsafe = {str(node.name) for node in model.graph.all_nodes() if not suit_pool(node)}
    recipe = replace(recipe, float_ops=recipe.float_ops | unsafe)
    fusable = {op.name for op in graph.ops if op.type in INTEGER_OPS}
    held = (recipe.float_ops & fusable) - already_quantized(graph)
    recipe = replace(recipe, float_ops=recipe.float_ops | _stranded(graph, fusable, recipe))
    quantize_embeddings(model, recipe)
    quantize_dense_layers(model, recipe)
    inside = replace(recipe, options=recipe.options.model_copy(update={"io": "float"}))
    for _, body in bodies_of(model, but=recipe.float_ops):
        insert_conversions(body, inside)
        hold_in_float(body, held)
    insert_conversions(model, recipe)
    round_float_weights(model, already_quantized(graph) - asked_for(graph, recipe.options), recipe)
    shorten_elus(model, recipe.float_ops)
    hold_in_float(model, held)
    if recipe.halved_ops:
        others = frozenset(op.name for op in graph.ops) - recipe.halved_ops
        compress_weights(model, Recipe(QuantizeOptions(mode="float16"), {}, others))
    passes.TopologicalSortPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    fix_names(model)  # The model may have come with a name that a conversion got.
    written = graph_of(model)
    dynamic = tuple(op for op in written.ops if op.type in _DYNAMIC and recipe.dynamic_ops)
    return Quantized(_float_ops(written), set_integer_io(model, recipe.options.io), dynamic)


def _stranded(graph: Graph, fusable: set[str], recipe: Recipe) -> set[str]:
    """Finds the ops with an integer kernel that float ones cut off from every integer layer."""
    able, needed = fusable - recipe.float_ops, must_be_integer(graph, recipe.options)
    anchors = [op for op in graph.ops if op.kind in WEIGHTED or op.name in needed]
    return set() if graph.quantized else able - joined_to(graph, anchors, able)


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
    blocked = sorted(
        recipe.float_ops | {str(n.name) for n in model.graph.all_nodes() if _needs_float32(n)}
    )
    halved: onnx.ModelProto = convert_float_to_float16(
        proto, keep_io_types=True, node_block_list=blocked
    )
    return ir.from_proto(halved)


def _needs_float32(node: ir.Node) -> bool:
    """The tool would halve the bits that one reads, and the statistics that the other gives."""
    has_statistics = node.op_type == "LayerNormalization" and len(node.outputs) > 1
    return has_statistics or node.op_type == "BitCast"
