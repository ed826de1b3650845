"""Applies a recipe with ONNX Runtime's quantizers, on our ranges."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnxruntime.quantization import CalibrationMethod, QuantType, quantize_dynamic
from onnxruntime.quantization.calibrate import TensorsData
from onnxruntime.quantization.qdq_quantizer import QDQQuantizer

from gatecast_stages.graph import Graph, Recipe
from gatecast_stages.onnx.model import write

PER_CHANNEL_OPSET = 13

# Ops that have an integer kernel on the CPU. Quantizing around any other only adds conversions.
_STATIC_OPS = [
    "Conv", "Gemm", "MatMul", "Add", "Mul", "Relu", "Clip", "LeakyRelu", "Sigmoid", "Concat",
    "MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "Split", "Slice", "Pad",
    "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose",
]  # fmt: skip


def quantize(model: ir.Model, graph: Graph, recipe: Recipe, destination: Path) -> None:
    proto = ir.to_proto(ir.external_data.load_to_model(model))
    if model.opset_imports[""] < PER_CHANNEL_OPSET:
        proto = onnx.version_converter.convert_version(proto, PER_CHANNEL_OPSET)
    if recipe.options.mode == "static":
        write(ir.from_proto(_static(proto, graph, recipe)), destination)
    else:
        _dynamic(proto, recipe, destination)


def _static(proto: onnx.ModelProto, graph: Graph, recipe: Recipe) -> onnx.ModelProto:
    ranges = {
        name: (np.array(low, np.float32), np.array(high, np.float32))
        for name, (low, high) in recipe.ranges.items()
    }
    # Without VNNI, x86 adds two uint8 by int8 products in 16 bits, which 7-bit weights cannot
    # overflow. The depthwise kernels widen first, so their weights keep all 8 bits.
    portable = recipe.options.hardware == "portable"
    full_range = {
        op.inputs[1]: [{"axis": 0, "reduce_range": False}]
        for op in graph.ops
        if op.kind == "depthwise" and graph.tensors[op.inputs[1]].constant
    }
    quantizer = QDQQuantizer(
        proto,
        per_channel=True,
        reduce_range=portable,
        weight_qType=QuantType.QInt8,
        activation_qType=QuantType.QUInt8,  # Signed activations leave many pairs unfused on x86.
        tensors_range=TensorsData(CalibrationMethod.MinMax, ranges),
        nodes_to_quantize=[],
        nodes_to_exclude=sorted(recipe.float_ops),
        op_types_to_quantize=_STATIC_OPS,
        extra_options={"TensorQuantOverrides": full_range},
    )
    quantizer.quantize_model()
    quantizer.model.topological_sort()
    quantized: onnx.ModelProto = quantizer.model.model
    return quantized


def _dynamic(proto: onnx.ModelProto, recipe: Recipe, destination: Path) -> None:
    # The quantizer first turns each Gemm into a MatMul with a new name.
    excluded = [name + suffix for name in sorted(recipe.float_ops) for suffix in ("", "_MatMul")]
    quantize_dynamic(
        proto,
        destination,
        op_types_to_quantize=["Conv", "MatMul", "Attention", "LSTM", "Gather"],
        per_channel=True,
        reduce_range=recipe.options.hardware == "portable",
        nodes_to_exclude=excluded,
    )
