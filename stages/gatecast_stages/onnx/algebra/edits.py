"""Applies rules to a graph. A rule looks back from one node, and says whether it changed it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.onnx.control_flow.bodies import drop_unused_weights
from gatecast_stages.onnx.model import fix_names
from gatecast_stages.onnx.nodes import constant_of, producer_of, values_of
from gatecast_stages.onnx.tape import Tape
from gatecast_stages.runner import Array

Rule = Callable[[ir.Model, ir.Node], bool]
Rules = Mapping[str, Sequence[Rule]]
"""By the type of the op that they start from."""


def sweep(model: ir.Model, rules: Rules) -> int:
    """Goes through the main graph once, and counts the changes."""
    return sum(
        any(rule(model, node) for rule in rules.get(node.op_type, ()))
        for node in list(model.graph)
        if node.graph is not None and not node.domain
    )


def tidy(model: ir.Model) -> None:
    """Makes a graph valid again after sweeps."""
    passes.TopologicalSortPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    drop_unused_weights(model)
    fix_names(model)


def tape_at(model: ir.Model, node: ir.Node) -> Tape:
    return Tape(model, node, node.name or str(node.outputs[0].name))


def substitute(model: ir.Model, node: ir.Node, new: ir.Value) -> bool:
    """Gives the readers of a node's result another value, and removes what is then unused."""
    old = node.outputs[0]
    if old.is_graph_output():
        if new.is_graph_output() or not new.producer() or new.graph is not node.graph:
            new = tape_at(model, node)("Identity", new)
        new.name, old.name, new.shape = old.name, f"{old.name}/replaced", old.shape
    new.type, new.shape = old.type or new.type, new.shape or old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    drop_unused(old)
    return True


def drop_unused(value: ir.Value) -> None:
    """Removes the ops that only this value needed, so that rules count readers rightly."""
    pending = [value]
    while pending:
        node = pending.pop().producer()
        if node and node.graph is not None and not any(map(_is_read, node.outputs)):
            pending += filter(None, node.inputs)
            node.graph.remove(node, safe=True)


def read_instead(node: ir.Node, index: int, new: ir.Value) -> None:
    old = node.inputs[index]
    node.replace_input_with(index, new)
    if old:
        drop_unused(old)


def is_private(value: ir.Value) -> bool:
    """Whether it is used once, so that it may change."""
    return len(value.uses()) == 1 and not value.is_graph_output()


def private_maker(value: ir.Value | None, *types: str) -> ir.Node | None:
    """The standard op of such a type that gives a value for one use alone."""
    node = value.producer() if value and is_private(value) else None
    return node if node and node.op_type in types and not node.domain else None


def floats_of(value: ir.Value | None) -> Array | None:
    """The values of a float32 constant."""
    tensor = constant_of(value)
    return values_of(tensor) if tensor is not None and tensor.dtype == ir.DataType.FLOAT else None


def single(array: Any) -> Array:
    return np.asarray(array, np.float32, order="C")


def name_after(value: ir.Value, node: ir.Node) -> ir.Value:
    """Lets the op that gives a value answer to a node's name, which `exclude` may use."""
    producer_of(value).name = node.name
    return value


def _is_read(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()
