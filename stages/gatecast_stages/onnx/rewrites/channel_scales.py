"""BatchNormalization(x) -> a depthwise Conv(x) of one tap, which has an int8 kernel.

`optimize` folds those that follow a convolution. The rest follow a sum, a pool or a concatenation.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter import MatchResult, RewriteRuleClassBase

from gatecast_stages.onnx.nodes import constant_of, values_of
from gatecast_stages.onnx.rewrites.rules import applying
from gatecast_stages.runner import Array


class NormalisationAsConv(RewriteRuleClassBase):
    def pattern(self, op: Any, x: Any) -> Any:
        return op.BatchNormalization(x, _allow_other_inputs=True, _outputs=["result"])

    def check(self, context: Any, x: ir.Value, result: Any, **_: Any) -> MatchResult:
        node, match = result.producer(), MatchResult()
        if x.shape is None or x.shape.rank() != 4 or x.dtype != ir.DataType.FLOAT:
            return match.fail("the input is not a float tensor of rank 4")
        if node.outputs[1:] or node.attributes.get_int("training_mode"):
            return match.fail("it normalises by each batch's own statistics")
        if [array.ndim for array in _parameters(node)] != [1] * 4:
            return match.fail("its parameters are not a constant for each channel")
        return match

    def rewrite(self, op: Any, x: ir.Value, result: Any) -> Any:
        node = result.producer()
        gain, shift, mean, variance = _parameters(node)
        factors = gain / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
        arrays = {"weights": factors.reshape(-1, 1, 1, 1), "bias": shift - mean * factors}
        constants = (
            op.initializer(ir.tensor(array.astype(np.float32), name=f"{result.name}/{role}"))
            for role, array in arrays.items()
        )
        return op.Conv(x, *constants, group=len(factors))


def _parameters(node: ir.Node) -> list[Array]:
    tensors = map(constant_of, node.inputs[1:])
    return [values_of(tensor).astype(np.float64) for tensor in tensors if tensor is not None]


run = applying(NormalisationAsConv)
