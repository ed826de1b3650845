"""Checks what tf2onnx made, and gives it the interface of its source."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.artifact import Signature
from gatecast_stages.errors import InputError, StageError
from gatecast_stages.onnx.model import write

NEWEST_OPSET = 18


def checked_opset(opset: int) -> int:
    if opset > NEWEST_OPSET:
        raise InputError(f"tf2onnx cannot write opset {opset}. Ask for {NEWEST_OPSET} or less")
    return opset


def write_result(
    proto: onnx.ModelProto, signature: Signature, inputs: Mapping[str, str], destination: Path
) -> None:
    """Check and write the model. `inputs` maps our names to its own, and outputs are in order."""
    model = ir.from_proto(proto)
    graph = model.graph
    # tf2onnx logs an op that it cannot convert, and leaves it in the graph.
    nodes = ir.traversal.RecursiveGraphIterator(graph)
    if left := sorted({n.op_type for n in nodes if not onnx.defs.has(n.op_type, n.domain)}):
        raise StageError(
            f"tf2onnx cannot convert {', '.join(left)}. Replace it, or convert to another format"
        )
    found = {value.name: value for value in graph.inputs}
    graph.inputs.clear()
    for spec in signature.inputs:
        value = found.get(inputs[spec.name]) or ir.val(
            "", ir.DataType.from_numpy(np.dtype(spec.dtype))
        )
        value.name, value.shape = spec.name, ir.Shape(spec.shape)
        graph.inputs.append(value)
    passes.OutputFixPass()(model)
    for value, spec in zip(graph.outputs, signature.outputs, strict=True):
        value.name = spec.name
        if spec.shape or value.shape is None:
            value.shape = ir.Shape([_output_dim(dim, spec.name) for dim in spec.shape])
    passes.NameFixPass()(model)
    passes.RemoveUnusedOpsetsPass()(model)
    graph.doc_string = None  # It holds the path of the input.
    write(model, destination)


def _output_dim(dim: int | str, output: str) -> int | str:
    """Name an output's free dimension apart, since ONNX takes those of one name to be equal."""
    return dim if isinstance(dim, int) or dim == "batch" else f"{output}_{dim}"
