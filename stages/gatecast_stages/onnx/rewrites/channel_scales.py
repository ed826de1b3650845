"""BatchNormalization(x) -> a depthwise Conv(x) of one tap, which has an int8 kernel.

`optimize` folds those that follow a convolution. The rest follow a sum, a pool or a concatenation.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter import MatchResult, RewriteRuleClassBase

from gatecast_stages.onnx.batch_norm import scale_and_shift
from gatecast_stages.onnx.rewrites.rules import applying


class NormalisationAsConv(RewriteRuleClassBase):
    def pattern(self, op: Any, x: Any) -> Any:
        return op.BatchNormalization(x, _allow_other_inputs=True, _outputs=["result"])

    def check(self, context: Any, x: ir.Value, result: Any, **_: Any) -> MatchResult:
        match = MatchResult()
        if x.shape is None or x.shape.rank() != 4 or x.dtype != ir.DataType.FLOAT:
            return match.fail("the input is not a float tensor of rank 4")
        if not scale_and_shift(result.producer()):
            return match.fail("it does not normalise by constants for each channel")
        return match

    def rewrite(self, op: Any, x: ir.Value, result: Any) -> Any:
        terms = scale_and_shift(result.producer())
        assert terms
        factors, shift = terms
        arrays = {"weights": factors.reshape(-1, 1, 1, 1), "bias": shift}
        constants = (
            op.initializer(ir.tensor(array.astype(np.float32), name=f"{result.name}/{role}"))
            for role, array in arrays.items()
        )
        return op.Conv(x, *constants, group=len(factors))


run = applying(NormalisationAsConv)
