"""ReduceMean(x, all spatial axes) -> GlobalAveragePool(x), which has an int8 kernel."""

from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import MatchResult, RewriteRuleClassBase

from gatecast_stages.onnx.nodes import axes_of, rank_of
from gatecast_stages.onnx.rewrites.rules import applying


class MeanAsPool(RewriteRuleClassBase):
    def pattern(self, op: Any, x: Any) -> Any:
        return op.ReduceMean(x, _allow_other_inputs=True, _outputs=["mean"])

    def check(self, context: Any, x: ir.Value, mean: Any, **_: Any) -> MatchResult:
        node, result = mean.producer(), MatchResult()
        if rank_of(x) != 4 or x.dtype != ir.DataType.FLOAT:
            return result.fail("the input is not a float tensor of rank 4")
        if sorted(axis % 4 for axis in axes_of(node)) != [2, 3]:
            return result.fail("the axes are not the spatial ones")
        return result

    def rewrite(self, op: Any, x: ir.Value, mean: Any) -> Any:
        pooled = op.GlobalAveragePool(x)
        return pooled if mean.producer().attributes.get_int("keepdims", 1) else op.Flatten(pooled)


run = applying(MeanAsPool)
