"""Makes a `rewrite` stage of onnxscript's rules. That package is slow to import."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter import RewriteRuleClassBase, RewriteRuleSet

from gatecast_stages.onnx.rewriting import rewrite
from gatecast_stages.stage import Product


def applying(*rules: type[RewriteRuleClassBase], unpack: bool = True) -> Callable[..., Product]:
    def edit(model: ir.Model) -> int:
        names = {node.outputs[0].name: node.name for node in model.graph}
        count: int = RewriteRuleSet([rule.rule() for rule in rules]).apply_to_model(model)
        for node in model.graph:  # A replacement answers to the name that `exclude` may use.
            node.name = names.get(node.outputs[0].name, node.name)
        return count

    return partial(rewrite, edit=edit, unpack=unpack)


def scalar(op: Any, value: float) -> Any:
    return op.Constant(value=ir.tensor(np.array(value, np.float32)))
