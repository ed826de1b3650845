"""Elu(x, alpha) -> Max(x, alpha * (Exp(Min(x, 0)) - 1)), for alpha up to 1.

ONNX Runtime's Elu goes one value at a time. These ops all have vector kernels. Elu keeps the
order of its values, so a MaxPool that follows it goes first, and leaves it fewer.
"""

from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import MatchResult, RewriteRuleClassBase

from gatecast_stages.onnx.nodes import only_reader
from gatecast_stages.onnx.rewrites.rules import applying, scalar

_MIN_BROADCASTS = 8


class PoolFirst(RewriteRuleClassBase):
    def pattern(self, op: Any, x: Any) -> Any:
        return op.MaxPool(op.Elu(x, _outputs=["y"]), _outputs=["pooled"])

    def check(self, context: Any, y: Any, **_: Any) -> MatchResult:
        if not _is_pooled(y):
            return MatchResult().fail("the curve does not rise, or the pool gives indices too")
        return MatchResult()

    def rewrite(self, op: Any, x: ir.Value, y: Any, pooled: Any) -> Any:
        smaller = op.MaxPool(x, **pooled.producer().attributes)
        smaller.type, smaller.shape = x.type, pooled.shape
        return op.Elu(smaller, alpha=_alpha(y))


class Elu(RewriteRuleClassBase):
    def pattern(self, op: Any, x: Any) -> Any:
        return op.Elu(x, _outputs=["y"])

    def check(self, context: Any, x: ir.Value, y: Any) -> MatchResult:
        if context.model.opset_imports[""] < _MIN_BROADCASTS:
            return MatchResult().fail("Min does not broadcast in this opset")
        if x.dtype != ir.DataType.FLOAT or not 0 < _alpha(y) <= 1:
            return MatchResult().fail("the input is not float, or the curve dips below x")
        if _is_pooled(y):
            return MatchResult().fail("the pool goes first, and this rule then sees the new Elu")
        return MatchResult()

    def rewrite(self, op: Any, x: ir.Value, y: Any) -> Any:
        alpha = _alpha(y)
        curve = op.Sub(op.Exp(op.Min(x, scalar(op, 0))), scalar(op, 1))
        return op.Max(x, curve if alpha == 1 else op.Mul(curve, scalar(op, alpha)))


def _is_pooled(y: ir.Value) -> bool:
    pool = only_reader(y, ["MaxPool"])
    return pool is not None and len(pool.outputs) == 1 and _alpha(y) > 0


def _alpha(y: Any) -> float:
    return float(y.producer().attributes.get_float("alpha", 1.0))


run = applying(PoolFirst, Elu, unpack=False)  # Float targets get it too.
