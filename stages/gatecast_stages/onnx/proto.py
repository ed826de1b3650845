"""Lends a model to tools that need it as one protocol buffer, which a large one does not fit."""

from collections.abc import Callable

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.errors import InputError, reason_of
from gatecast_stages.onnx.model import is_large

_SHARE_SHOWN = 0.03
"""Of a large model's weights. Tools copy what they are given several times over."""


def through_proto(model: ir.Model, edit: Callable[[onnx.ModelProto], onnx.ModelProto]) -> ir.Model:
    """Give a copy of the model to `edit`, which sees a large one's biggest weights as inputs."""
    model = model.clone()
    hidden = _hide_biggest(model) if is_large(model) else {}
    edited = ir.from_proto(edit(ir.to_proto(ir.external_data.load_to_model(model))))
    for value in [value for value in edited.graph.inputs if value.name in hidden]:
        edited.graph.inputs.remove(value)
        value.const_value = hidden[str(value.name)]
        edited.graph.register_initializer(value)
    return edited


def with_opset(model: ir.Model, opset: int) -> ir.Model:
    """Convert a model that is older than this opset. Any other is returned as it is."""
    if model.opset_imports.get("", opset) >= opset:
        return model
    return through_proto(model, lambda proto: converted(proto, opset))


def converted(proto: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    try:
        proto = onnx.version_converter.convert_version(proto, opset)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        reason = reason_of(str(error).rpartition("failed: ")[2])
        raise InputError(
            f"ONNX Runtime needs this model in opset {opset}, and ONNX cannot convert it "
            f"({reason}). Export it again with that opset"
        ) from None
    needed = onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    proto.ir_version = max(proto.ir_version, needed)
    return proto


def _hide_biggest(model: ir.Model) -> dict[str, ir.TensorProtocol]:
    passes.LiftConstantsToInitializersPass()(model)
    passes.LiftSubgraphInitializersToMainGraphPass()(model)
    graph = model.graph
    weights = {n: v.const_value for n, v in graph.initializers.items() if v.const_value is not None}
    room = _SHARE_SHOWN * sum(weight.nbytes for weight in weights.values())
    hidden = {}
    for name, weight in sorted(weights.items(), key=lambda item: item[1].nbytes):
        if (room := room - weight.nbytes) < 0:
            hidden[name], value = weight, graph.initializers.pop(name)
            shape = ir.Shape(weight.shape.numpy())
            value.const_value, value.dtype, value.shape = None, weight.dtype, shape
            if not value.is_graph_input():
                graph.inputs.append(value)
    return hidden
