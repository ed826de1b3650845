"""Holds a model that `load` has rewritten against the one that it read."""

from functools import partial

import onnx_ir as ir
import onnxruntime as ort

from gatecast_stages.metrics.trial import Call, check_change
from gatecast_stages.onnx.model import is_large, signature_of
from gatecast_stages.onnx.providers import CPU


def check_rewrite(before: ir.Model, after: ir.Model, refusal: str) -> None:
    if not is_large(before):
        one, other = partial(_opened, before), partial(_opened, after)
        check_change(signature_of(before), one, other, refusal)


def _opened(model: ir.Model) -> Call:
    """The runtime rewrites nothing here, since its own folding of branches can crash."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    content = ir.to_proto(ir.external_data.load_to_model(model.clone())).SerializeToString()
    session = ort.InferenceSession(content, options, providers=[CPU])
    names = [spec.name for spec in signature_of(model).inputs]
    return lambda inputs: list(session.run(None, dict(zip(names, inputs, strict=True))))
