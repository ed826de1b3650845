"""Exact rewrites of an ONNX graph, one family per file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript.rewriter import RewriteRule, RewriteRuleSet

from gatecast_stages.onnx.model import read_for_editing, write
from gatecast_stages.options import RewriteOptions
from gatecast_stages.stage import Job, Product


def apply(job: Job[RewriteOptions], rules: Sequence[RewriteRule]) -> Product:
    model = read_for_editing(job.model.path)
    names = {node.outputs[0].name: node.name for node in model.graph}
    if count := RewriteRuleSet(rules).apply_to_model(model):
        passes.RemoveUnusedNodesPass()(model)
        for node in model.graph:  # A replacement answers to the name that `exclude` may use.
            node.name = names.get(node.outputs[0].name, node.name)
        passes.NameFixPass()(model)
        write(model, job.destination)
    return Product(facts={"rewritten": count}, unchanged=not count)


def scalar(op: Any, value: float) -> Any:
    return op.Constant(value=ir.tensor(np.array(value, np.float32)))
