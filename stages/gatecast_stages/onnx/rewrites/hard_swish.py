"""HardSwish(x) -> x * Clip(x + 3, 0, 6) / 6, and HardSigmoid likewise.

Neither has an int8 kernel, so each would be a float island with a change of layout on both sides.
Add and Mul have one, and the Clip becomes the range of the Add's output.
"""

from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import MatchResult, RewriteRuleClassBase

from gatecast_stages.onnx.rewrites.rules import applying, scalar

_CLIP_TAKES_INPUTS = 11


def _hard_sigmoid(op: Any, x: ir.Value, alpha: float, beta: float) -> Any:
    clipped = op.Clip(op.Add(x, scalar(op, beta / alpha)), scalar(op, 0), scalar(op, 1 / alpha))
    return op.Mul(clipped, scalar(op, alpha))


class HardSwish(RewriteRuleClassBase):
    def pattern(self, op: Any, x: Any) -> Any:
        return op.HardSwish(x)

    def check(self, context: Any, x: ir.Value, **_: Any) -> MatchResult:
        if x.dtype != ir.DataType.FLOAT or context.model.opset_imports[""] < _CLIP_TAKES_INPUTS:
            return MatchResult().fail("the input is not float, or the opset is too old")
        return MatchResult()

    def rewrite(self, op: Any, x: ir.Value, **_: Any) -> Any:
        return op.Mul(x, _hard_sigmoid(op, x, 1 / 6, 0.5))


class HardSigmoid(HardSwish):
    def pattern(self, op: Any, x: Any) -> Any:
        return op.HardSigmoid(x, _outputs=["gate"])

    def check(self, context: Any, x: ir.Value, **found: Any) -> MatchResult:
        if found["gate"].producer().attributes.get_float("alpha", 0.2) <= 0:
            return MatchResult().fail("it does not rise")
        return super().check(context, x)

    def rewrite(self, op: Any, x: ir.Value, **found: Any) -> Any:
        settings = found["gate"].producer().attributes
        return _hard_sigmoid(
            op, x, settings.get_float("alpha", 0.2), settings.get_float("beta", 0.5)
        )


run = applying(HardSwish, HardSigmoid)
