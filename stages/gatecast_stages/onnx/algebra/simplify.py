"""Applies all identities to a graph whose constants are folded and whose shapes are inferred."""

import onnx_ir as ir

from gatecast_stages.onnx.algebra.activations import join_hard_swish, pool_before_valley
from gatecast_stages.onnx.algebra.edits import Rules, sweep, tidy
from gatecast_stages.onnx.algebra.layers import absorb_space_to_depth, join_pointwise
from gatecast_stages.onnx.algebra.lookups import look_up_rows
from gatecast_stages.onnx.algebra.moves import cancel_transposes, drop_whole_slice
from gatecast_stages.onnx.algebra.scales import SCALING, fold_scaling, scale_before_unsqueeze

_BROADCASTING_OPSET = 7
_SWEEPS: tuple[Rules, ...] = (
    {
        "Slice": [drop_whole_slice],
        "Transpose": [cancel_transposes],
        "MatMul": [look_up_rows],
        "Mul": [join_hard_swish],
        "GlobalMaxPool": [pool_before_valley],
        "ReduceMax": [pool_before_valley],
    },
    dict.fromkeys(SCALING, (fold_scaling,)),
    {
        "Conv": [join_pointwise, absorb_space_to_depth],
        **dict.fromkeys(SCALING, (scale_before_unsqueeze,)),
    },
)
"""Activations come first, since folding would take the constants that they are known by."""


def simplify(model: ir.Model) -> int:
    """Works in place, and counts the changes."""
    if model.opset_imports.get("", 0) < _BROADCASTING_OPSET:
        return 0
    if count := sum(sweep(model, rules) for rules in _SWEEPS):
        tidy(model)
    return count
