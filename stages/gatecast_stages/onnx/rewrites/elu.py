"""Elu(x, alpha) -> Max(x, alpha * (Exp(Min(x, 0)) - 1)), for alpha up to 1.

ONNX Runtime's Elu goes one value at a time. These ops all have vector kernels.
"""

from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import MatchResult, RewriteRuleClassBase

from gatecast_stages.onnx.rewrites import apply, scalar
from gatecast_stages.options import RewriteOptions
from gatecast_stages.stage import Job, Product


class Elu(RewriteRuleClassBase):
    def pattern(self, op: Any, x: Any) -> Any:
        return op.Elu(x, _outputs=["y"])

    def check(self, context: Any, x: ir.Value, y: Any) -> MatchResult:
        if (
            x.dtype != ir.DataType.FLOAT
            or not 0 < y.producer().attributes.get_float("alpha", 1.0) <= 1
        ):
            return MatchResult().fail("the input is not float, or the curve dips below x")
        return MatchResult()

    def rewrite(self, op: Any, x: ir.Value, y: Any) -> Any:
        alpha = y.producer().attributes.get_float("alpha", 1.0)
        curve = op.Sub(op.Exp(op.Min(x, scalar(op, 0))), scalar(op, 1))
        return op.Max(x, curve if alpha == 1 else op.Mul(curve, scalar(op, alpha)))


def run(job: Job[RewriteOptions]) -> Product:
    return apply(job, [Elu.rule()])
