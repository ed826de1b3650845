"""Removes ops that copy values and leave them where they were."""

import onnx_ir as ir

from gatecast_stages.onnx.algebra.edits import private_maker, substitute, tape_at
from gatecast_stages.onnx.nodes import input_of, integers_of, made_by, optional_input, shaped_like

TO_THE_END = 10**9
"""Exporters write this, or more, for a slice that has no end."""
_UNARY = ("HardSwish", "HardSigmoid", "Gelu", "Mish", "Softplus", "Elu", "Selu")
"""The activations that tf2onnx 1.17 moves no Transpose through."""


def ranges_of(node: ir.Node) -> dict[int, tuple[int, int, int]] | None:
    """The start, stop and step on each axis that a constant Slice does not take whole."""
    if node.op_type != "Slice" or node.domain or not (shape := input_of(node, 0).shape):
        return None
    starts, stops, axes, steps = (integers_of(optional_input(node, n)) for n in range(1, 5))
    if starts is None or stops is None:
        return None
    axes = axes if optional_input(node, 3) else [*range(len(starts))]
    steps = steps if optional_input(node, 4) else [1] * len(starts)
    if axes is None or steps is None:
        return None
    ranges = {}
    for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        size = shape[axis]
        end = TO_THE_END if stop >= (size if isinstance(size, int) else TO_THE_END) else stop
        if (start, end, step) != (0, TO_THE_END, 1):
            ranges[axis % len(shape)] = start, end, step
    return ranges


def drop_whole_slice(model: ir.Model, node: ir.Node) -> bool:
    needless = ranges_of(node) == {} and not node.outputs[0].is_graph_output()
    return needless and substitute(model, node, input_of(node, 0))


def cancel_transposes(model: ir.Model, node: ir.Node) -> bool:
    """Transpose, an activation and the opposite Transpose -> the activation."""
    middle = private_maker(node.inputs[0], *_UNARY)
    if not (middle and (first := made_by(middle.inputs[0], "Transpose"))):
        return False
    there, back = (one.attributes.get_ints("perm", ()) for one in (first, node))
    if not (there and back) or [there[axis] for axis in back] != sorted(there):
        return False
    x = input_of(first, 0)
    return substitute(model, node, shaped_like(tape_at(model, node).again(middle, x), x))
