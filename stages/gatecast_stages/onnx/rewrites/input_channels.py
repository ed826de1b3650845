"""Conv(x, w) -> Conv(Pad(x), Pad(w)), with zero channels up to a multiple of four.

The direct int8 convolution reads four channels at a time. A picture has three, so without this the
first layer goes through a copy of every patch.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter import MatchResult, RewriteRuleClassBase

from gatecast_stages.onnx.model import constant_of
from gatecast_stages.onnx.rewrites import apply
from gatecast_stages.options import RewriteOptions
from gatecast_stages.stage import Job, Product

_PAD_TAKES_INPUTS = 11


class PadInputChannels(RewriteRuleClassBase):
    def pattern(self, op: Any, x: Any, w: Any) -> Any:
        return op.Conv(x, w, _allow_other_inputs=True, _outputs=["y"])

    def check(self, context: Any, x: ir.Value, w: ir.Value, y: Any) -> MatchResult:
        weights, result = constant_of(w), MatchResult()
        if weights is None or y.producer().attributes.get_int("group", 1) != 1:
            return result.fail("the convolution is grouped, or its weights vary")
        if weights.shape.numpy()[1] != 3 or context.model.opset_imports[""] < _PAD_TAKES_INPUTS:
            return result.fail("it does not read three channels, or the opset is too old")
        return result

    def rewrite(self, op: Any, x: ir.Value, w: Any, y: Any) -> Any:
        conv, weights = y.producer(), w.const_value.numpy()
        widths = np.zeros((weights.ndim, 2), np.int64)
        widths[1, 1] = 1
        padded = op.Pad(x, op.Constant(value=ir.tensor(widths.T.ravel())))
        wider = op.initializer(ir.tensor(np.pad(weights, widths), name=f"{conv.name}/padded"))
        return op.Conv(padded, wider, *conv.inputs[2:], **conv.attributes)


def run(job: Job[RewriteOptions]) -> Product:
    return apply(job, [PadInputChannels.rule()])
