"""Brings a model whose opset is too old or too new for ONNX Runtime into its range."""

from functools import cache

import onnx
import onnx.inliner
import onnx_ir as ir
import onnxruntime as ort
from onnx.defs import has, onnx_opset_version

from gatecast_stages.errors import InputError, reason_of
from gatecast_stages.onnx.proto import converted, through_proto, with_opset

_OLDEST = 7
_USUAL = 13
"""For a model that has only ops of other domains, to which stages add standard ones."""
_SURE = 21
"""No runtime that gatecast takes is older than this opset."""


def in_runtime_range(model: ir.Model, name: str) -> tuple[ir.Model, tuple[str, ...]]:
    """Gives the model, and a warning if its opset had to change."""
    own = model.opset_imports.setdefault("", _USUAL)
    if _OLDEST <= own <= _SURE or own == (goal := min(max(own, _OLDEST), _newest())):
        return model, ()
    found = f"{name} has opset {own}, and ONNX Runtime runs {_OLDEST} to {_newest()}"
    if own > onnx_opset_version():
        raise InputError(f"{found}. Export it again with one of those")
    try:
        model = with_opset(model, goal) if own < goal else through_proto(model, _lowered)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        reason = reason_of(str(error).rpartition("failed: ")[2])
        raise InputError(
            f"{found}. It cannot be converted ({reason}). Export it with one of those"
        ) from None
    return model, (f"{found}, so it was converted to opset {goal}",)


def _lowered(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Writes each op that the runtime does not know yet as the ops that ONNX defines it by."""
    known = _newest()
    proto = onnx.shape_inference.infer_shapes(onnx.inliner.inline_local_functions(proto))
    new = [("", op) for op in {n.op_type for n in proto.graph.node} if has(op) > has(op, known)]
    proto = onnx.inliner.inline_selected_functions(proto, new, inline_schema_functions=True)
    return converted(proto, known)


@cache
def _newest() -> int:
    """The runtime has no way to ask but to show it a model."""
    for opset in range(onnx_opset_version(), _SURE, -1):
        text = f'<ir_version: 10, opset_import: ["": {opset}]> g (float x) => (float y) '
        model = onnx.parser.parse_model(text + "{y = Identity(x)}")
        try:
            ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        except Exception:  # ONNX Runtime's errors share no other base.
            continue
        return opset
    return _SURE
