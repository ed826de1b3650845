"""Brings a model whose opset is too old or too new for ONNX Runtime into its range."""

from functools import cache

import onnx
import onnx.inliner
import onnx_ir as ir
import onnxruntime as ort
from onnx.defs import has, onnx_opset_version

from gatecast_stages.errors import InputError
from gatecast_stages.onnx.proto import converted, through_proto, with_opset

_OLDEST = 7
_USUAL = 13
"""For a model that has only ops of other domains, to which stages add standard ones."""
_SURE = 21
"""No runtime that gatecast takes is older than this opset."""
_ANY = "{y = Identity(x)}"
_INTEGER = "{q = QuantizeLinear(x, x) y = DequantizeLinear(q, x)}"


def in_runtime_range(model: ir.Model, name: str) -> tuple[ir.Model, tuple[str, ...]]:
    """Gives the model, and a warning if its opset had to change."""
    own = model.opset_imports.setdefault("", _USUAL)
    if _OLDEST <= own <= _SURE or own == (goal := min(max(own, _OLDEST), _newest(_ANY))):
        return model, ()
    found = f"{name} has opset {own}, and ONNX Runtime runs {_OLDEST} to {_newest(_ANY)}"
    if own > onnx_opset_version():
        raise InputError(f"{found}. Export it again with one of those")
    model = with_opset(model, goal) if own < goal else _lowered(model, goal)
    return model, (f"{found}, so it was converted to opset {goal}",)


def with_integer_kernels(model: ir.Model) -> ir.Model:
    """The runtime takes an opset some releases before it has that opset's QuantizeLinear."""
    if (own := model.opset_imports[""]) <= _SURE or own <= (goal := _newest(_INTEGER)):
        return model
    return _lowered(model, goal)


def _lowered(model: ir.Model, opset: int) -> ir.Model:
    """Writes each op that is newer than the opset as the ops that ONNX defines it by."""

    def lower(proto: onnx.ModelProto) -> onnx.ModelProto:
        proto = onnx.shape_inference.infer_shapes(onnx.inliner.inline_local_functions(proto))
        types = {node.op_type for node in proto.graph.node}
        new = [("", op) for op in types if has(op) and not has(op, opset)]
        proto = onnx.inliner.inline_selected_functions(proto, new, inline_schema_functions=True)
        return converted(proto, opset)

    return through_proto(model, lower)


@cache
def _newest(ops: str) -> int:
    """The newest opset in which the runtime has these ops. It only tells by loading a model."""
    for opset in range(onnx_opset_version(), _SURE, -1):
        text = f'<ir_version: 10, opset_import: ["": {opset}]> g (float x) => (float y) '
        model = onnx.parser.parse_model(text + ops)
        try:
            ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        except Exception:  # ONNX Runtime's errors share no other base.
            continue
        return opset
    return _SURE
