"""Lays open the branches that hold layers and that all samples take, for `quantize`.

That stage puts them back, so the model keeps its other branches.
"""

from functools import partial

import onnx_ir as ir

from gatecast_stages.onnx.control_flow.opening import branch_of, open_branch
from gatecast_stages.onnx.control_flow.usual import usual_conditions
from gatecast_stages.onnx.rewriting import rewrite
from gatecast_stages.options import SampledOptions
from gatecast_stages.stage import Job, Product

_LAYERS = ("Conv", "Gemm", "MatMul")


def run(job: Job[SampledOptions]) -> Product:
    def edit(model: ir.Model) -> int:
        found = usual_conditions(job, model, partial(_with_layers, model))
        return len([open_branch(node, branch_of(condition)) for node, condition in found])

    return rewrite(job, edit)


def _with_layers(model: ir.Model) -> list[ir.Node]:
    def has_layers(node: ir.Node) -> bool:
        bodies = (attribute.as_graph() for attribute in node.attributes.values())
        return any(inner.op_type in _LAYERS for body in bodies for inner in body.all_nodes())

    return [node for node in model.graph if node.op_type == "If" and has_layers(node)]
