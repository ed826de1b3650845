"""Applies a recipe with ONNX Runtime's quantizers, on our ranges."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxruntime.quantization import CalibrationMethod, QuantType, quantize_dynamic
from onnxruntime.quantization.calibrate import TensorsData
from onnxruntime.quantization.qdq_quantizer import QDQQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

from gatecast_stages.graph import Graph, Op, Quantized, Recipe
from gatecast_stages.onnx.integer_io import set_integer_io
from gatecast_stages.onnx.kernels import fold_scalar_products, fuse_silu, hold_in_float
from gatecast_stages.onnx.model import graph_of, is_large, write
from gatecast_stages.onnx.weights import compress_weights
from gatecast_stages.quantization.exclusions import already_quantized

PER_CHANNEL_OPSET = 13
SMALL_TYPES_OPSET = 21

# Ops that have an integer kernel on the CPU. Quantizing around any other only adds conversions.
_STATIC_OPS = [
    "Conv", "Gemm", "MatMul", "Add", "Mul", "Relu", "Clip", "LeakyRelu", "Sigmoid", "Concat",
    "MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "Split", "Slice", "Pad",
    "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose",
]  # fmt: skip
_WITH_SETTINGS = ("Resize", "Pad", "Clip")
"""Their later inputs are floats that set the op up, and are no data."""
_NO_ARITHMETIC = ("QuantizeLinear", "DequantizeLinear", "Shape", "Identity")


def quantize(model: ir.Model, graph: Graph, recipe: Recipe, destination: Path) -> Quantized:
    options = recipe.options
    if options.mode == "static" and "silu" in options.keep_float:
        fuse_silu(model := model.clone())
    proto = ir.to_proto(ir.external_data.load_to_model(model))
    small_types = options.weights == "int4" or options.activations == "int16"
    opset = SMALL_TYPES_OPSET if small_types else PER_CHANNEL_OPSET
    if model.opset_imports[""] < opset:
        proto = onnx.version_converter.convert_version(proto, opset)
        proto.ir_version = max(
            proto.ir_version, onnx.helper.find_min_ir_version_for(proto.opset_import, True)
        )
    if options.mode == "dynamic":
        _dynamic(proto, recipe, destination, is_large(model))
        return Quantized()
    if options.activations == "float16":
        blocked = sorted(recipe.float_ops)
        proto = convert_float_to_float16(proto, keep_io_types=True, node_block_list=blocked)
    result = ir.from_proto(_static(proto, graph, recipe) if options.mode == "static" else proto)
    passes.TopologicalSortPass()(result)
    outcome = Quantized()
    if options.mode == "static":
        fusable = {op.name for op in graph.ops if op.type in _STATIC_OPS}
        hold_in_float(result, (recipe.float_ops & fusable) - already_quantized(graph))
        fold_scalar_products(result)
        passes.RemoveUnusedNodesPass()(result)
        outcome = Quantized(_float_ops(graph_of(result)), set_integer_io(result, options.io))
    elif not options.activations:
        compress_weights(result, recipe)
        passes.TopologicalSortPass()(result)
    passes.RemoveUnusedNodesPass()(result)
    write(result, destination)
    return outcome


def _float_ops(graph: Graph) -> tuple[Op, ...]:
    """An op runs on integers if it has such a kernel, and every float input is dequantized."""

    def is_float(name: str) -> bool:
        producer = graph.producers.get(name)
        dequantized = producer is not None and producer.kind == "dequantize"
        return graph.tensors[name].dtype == "float32" and not dequantized

    def computes_in_float(op: Op) -> bool:
        if op.type in _STATIC_OPS:
            return any(map(is_float, op.inputs[: 1 if op.type in _WITH_SETTINGS else None]))
        return op.type not in _NO_ARITHMETIC and any(map(is_float, op.outputs))

    return tuple(filter(computes_in_float, graph.ops))


def _static(proto: onnx.ModelProto, graph: Graph, recipe: Recipe) -> onnx.ModelProto:
    ranges = {
        name: (np.array(low, np.float32), np.array(high, np.float32))
        for name, (low, high) in recipe.ranges.items()
    }
    # The depthwise kernels widen before they add, so their weights can keep all 8 bits.
    full_range = {
        op.inputs[1]: [{"axis": 0, "reduce_range": False}]
        for op in graph.ops
        if op.kind == "depthwise" and graph.tensors[op.inputs[1]].constant
    }
    quantizer = QDQQuantizer(
        proto,
        per_channel=True,
        reduce_range=recipe.options.guards_saturation,
        weight_qType=QuantType.QInt8,
        # Signed activations leave many pairs unfused on x86.
        activation_qType=QuantType.QUInt16
        if recipe.options.activations == "int16"
        else QuantType.QUInt8,
        tensors_range=TensorsData(CalibrationMethod.MinMax, ranges),
        nodes_to_quantize=[],
        nodes_to_exclude=sorted(recipe.float_ops),
        op_types_to_quantize=_STATIC_OPS,
        extra_options={"TensorQuantOverrides": full_range},
    )
    # A Transpose or a Reshape is quantized only where its input already is.
    for name in graph.inputs if recipe.options.io != "float" else ():
        if name in ranges and any(op.name not in recipe.float_ops for op in graph.consumers[name]):
            quantizer.quantize_activation_tensor(name)
    quantizer.quantize_model()
    quantized: onnx.ModelProto = quantizer.model.model
    return quantized


def _dynamic(proto: onnx.ModelProto, recipe: Recipe, destination: Path, large: bool) -> None:
    # The quantizer first turns each Gemm into a MatMul with a new name.
    excluded = [name + suffix for name in sorted(recipe.float_ops) for suffix in ("", "_MatMul")]
    quantize_dynamic(
        proto,
        destination,
        op_types_to_quantize=["Conv", "MatMul", "Attention", "LSTM", "Gather"],
        per_channel=True,
        reduce_range=recipe.options.guards_saturation,
        nodes_to_exclude=excluded,
        use_external_data_format=large,
    )
