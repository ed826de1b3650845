"""Exact rewrites of an ONNX graph, one family per file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter import RewriteRule, RewriteRuleSet

from gatecast_stages.onnx.rewrites.rewriting import rewrite
from gatecast_stages.options import RewriteOptions
from gatecast_stages.stage import Job, Product


def apply(job: Job[RewriteOptions], rules: Sequence[RewriteRule], unpack: bool = True) -> Product:
    def edit(model: ir.Model) -> int:
        names = {node.outputs[0].name: node.name for node in model.graph}
        count: int = RewriteRuleSet(rules).apply_to_model(model)
        for node in model.graph:  # A replacement answers to the name that `exclude` may use.
            node.name = names.get(node.outputs[0].name, node.name)
        return count

    return rewrite(job, edit, unpack)


def scalar(op: Any, value: float) -> Any:
    return op.Constant(value=ir.tensor(np.array(value, np.float32)))
