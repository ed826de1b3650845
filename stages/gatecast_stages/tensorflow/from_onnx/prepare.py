"""Puts an ONNX model into the state that onnx-tf expects."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnxruntime as ort
from onnx import version_converter

_GELU_OPSET = 20
INFERRED = "inferred_shape"
"""An attribute that a Reshape with free sizes gets: its result's shape, with 0 for each."""


def prepared(source: Path, scratch: Path) -> onnx.ModelProto:
    """Load a model with constants folded, functions inlined, shapes inferred and legal names."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(scratch / "folded.onnx")
    options.intra_op_num_threads = 1
    ort.InferenceSession(_with_gelu(source, scratch), options, providers=["CPUExecutionProvider"])
    model = onnx.load(options.optimized_model_filepath)
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    shapes = known_shapes(model.graph)
    for number, node in enumerate(nodes_in(model.graph)):
        shape = shapes.get(node.output[0], ()) if node.op_type == "Reshape" else ()
        if None in shape:
            node.attribute.append(onnx.helper.make_attribute(INFERRED, [n or 0 for n in shape]))
        node.name = f"{node.op_type}_{number}"
        if node.op_type == "DynamicQuantizeLSTM":  # Of ONNX Runtime's own ops, this has a rule.
            node.domain = ""
        for names in (node.input, node.output):
            while names and not names[-1]:  # onnx-tf takes an empty name for a tensor's.
                names.pop()
    return model


def _with_gelu(source: Path, scratch: Path) -> Path:
    """Raise a model with Erf to opset 20, from which ONNX Runtime joins a GELU into one op."""
    model = onnx.load(source)
    opset = next((entry.version for entry in model.opset_import if not entry.domain), _GELU_OPSET)
    if opset >= _GELU_OPSET or all(node.op_type != "Erf" for node in model.graph.node):
        return source
    try:
        onnx.save(version_converter.convert_version(model, _GELU_OPSET), scratch / "newer.onnx")
    except (RuntimeError, version_converter.ConvertError):
        return source
    return scratch / "newer.onnx"


def nodes_in(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_in(attribute.g)


def known_shapes(graph: onnx.GraphProto) -> dict[str, list[int | None]]:
    types = {info.name: info.type.tensor_type for info in (*graph.value_info, *graph.output)}
    return {
        name: [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
        for name, tensor in types.items()
        if tensor.HasField("shape")
    }
