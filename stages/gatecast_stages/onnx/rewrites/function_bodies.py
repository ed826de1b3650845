"""A composite op, such as Attention -> the simple ops by which the ONNX standard defines it."""

from typing import Any

import onnx
import onnx_ir as ir
from onnx.inliner import inline_selected_functions

from gatecast_stages.onnx.composite_ops import COMPOSITE_OPS
from gatecast_stages.onnx.model import read_for_editing, write
from gatecast_stages.stage import Job, Product

_DEEPEST_NESTING = 3


def run(job: Job[Any]) -> Product:
    model = read_for_editing(job.model.path)
    if not (count := _composites(model)):
        return Product(unchanged=True)
    names = [("", op) for op in sorted(COMPOSITE_OPS)]
    for _ in range(_DEEPEST_NESTING):
        if _composites(model):  # A body is written for the types of its inputs.
            proto = onnx.shape_inference.infer_shapes(ir.to_proto(model))
            proto = inline_selected_functions(proto, names, inline_schema_functions=True)
            model = ir.from_proto(proto)
    write(model, job.destination)
    return Product(facts={"rewritten": count - _composites(model)})


def _composites(model: ir.Model) -> int:
    graphs = (model.graph, *(function.graph for function in model.functions.values()))
    nodes = (node for graph in graphs for node in graph.all_nodes())
    return sum(node.op_type in COMPOSITE_OPS and not node.domain for node in nodes)
