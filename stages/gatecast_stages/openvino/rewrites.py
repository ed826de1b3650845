"""Exact rewrites for what OpenVINO's own passes leave slow."""

from collections.abc import Callable

import numpy as np
import openvino.opset1 as first_ops
import openvino.opset13 as ops

from gatecast_stages.openvino.model import (
    Model,
    Node,
    Output,
    constant_of,
    name_of,
    nodes_of,
    redirect,
    shape_of,
)
from gatecast_stages.runner import Array

_OF_SLOPES: dict[str, Callable[..., Array]] = {
    "Relu": lambda x: np.maximum(x, 0), "Abs": np.abs, "Negative": np.negative, "Add": np.add,
    "Subtract": np.subtract, "Maximum": np.maximum, "Minimum": np.minimum, "Multiply": np.multiply,
}  # fmt: skip


def stack_as_channels(model: Model) -> None:
    """Joins tensors that are stacked along a new last axis as channels, and then transposes them.

    OpenVINO would copy them one value at a time, which takes ten times as long.
    """
    for node in (node for node in model.get_ops() if node.get_type_name() == "Concat"):
        shapes = [shape_of(value) or () for value in node.input_values()]
        last = len(shapes[0]) - 1
        if last > 1 and node.get_axis() in (-1, last) and all(s[last:] == (1,) for s in shapes):
            parts = [ops.unsqueeze(ops.squeeze(value, last), 1) for value in node.input_values()]
            order = [0, *range(2, last + 1), 1]
            _replace(node, ops.transpose(ops.concat(parts, 1), order))


def use_first_pads(model: Model) -> None:
    """Uses the first version of Pad. The plugin does so too, but forgets if one keeps float32."""
    for node in (node for node in model.get_ops() if node.get_type_name() == "Pad"):
        data, *widths = node.input_values()
        arrays = [constant_of(value) for value in widths[:2]]
        if all(array is not None and array.min(initial=0) >= 0 for array in arrays):
            mode = node.get_attributes()["pad_mode"]
            _replace(node, first_ops.pad(data, *widths[:2], mode, *widths[2:]))


def fuse_prelus(model: Model) -> None:
    """Replaces each PRelu that is spelled out as several ops, which a layer cannot take in.

    Sums, extremes and constant multiples of one tensor are linear on each side of zero. So their
    values at 1 and at -1 say what they compute, however they are written.
    """
    nodes = list(nodes_of(model).values())
    for source in (value for node in nodes for value in node.outputs()):
        rank = len(shape_of(source) or ())
        if len(source.get_target_inputs()) < 2 or constant_of(source) is not None or rank < 2:
            continue
        known = {name_of(source): np.array([1, -1], np.float32).reshape(2, *[1] * rank)}
        pending = [source]
        while pending:
            for node in (port.get_node() for port in pending.pop().get_target_inputs()):
                if node.friendly_name in known or (ends := _at_ends(node, known)) is None:
                    continue
                known[node.friendly_name] = ends
                if node.get_type_name() in ("Add", "Subtract", "Maximum") and (ends[0] == 1).all():
                    _replace_with_prelu(node, source, -ends[1])
                else:
                    pending.append(node.output(0))


def _at_ends(node: Node, known: dict[str, Array]) -> Array | None:
    type = node.get_type_name()
    if type not in _OF_SLOPES or node.get_element_type().get_type_name() != "f32":
        return None
    given = [known.get(name_of(value), constant_of(value)) for value in node.input_values()]
    if any(array is None for array in given):
        return None
    fixed = [array for array in map(constant_of, node.input_values()) if array is not None]
    linear = len(fixed) == 1 if type == "Multiply" else not any(map(np.any, fixed))
    rank = next(iter(known.values())).ndim - 1
    return _OF_SLOPES[type](*given) if linear and all(a.ndim <= rank for a in fixed) else None


def _replace_with_prelu(node: Node, source: Output, slopes: Array) -> None:
    if shape_of(node.output(0)) == shape_of(source):
        _replace(node, ops.prelu(source, np.ascontiguousarray(slopes)))


def _replace(old: Node, new: Node) -> None:
    new.friendly_name = old.friendly_name
    redirect(old.output(0).get_target_inputs(), new.output(0))
