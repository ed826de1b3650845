"""Finds sets of tensors whose channels can be scaled together with no change in the outputs.

A layer's output channel can be divided by any positive number, if each layer that reads it makes
up for that in its weights. ReLU, pooling, padding, sums and the data side of a gate all let the
factor through. The gate of a SiLU or a hard-swish does not, and needs a new op to undo it. A sum
that takes a gated tensor gets one too, or both of its terms would have to share their factors.
A concatenation lays the factors of its parts side by side.
"""

from collections.abc import Container
from dataclasses import dataclass, field

import numpy as np

from gatecast_stages.graph import Graph, Op
from gatecast_stages.quantization.activations import channel_count, pixel_count
from gatecast_stages.runner import Array


@dataclass
class Group:
    tensors: list[str] = field(default_factory=list)
    writers: list[Op] = field(default_factory=list)
    readers: list[Op] = field(default_factory=list)
    gates: list[tuple[Op, str]] = field(default_factory=list)
    """The ops that have to see the true values, each with the tensor that it reads."""
    slots: dict[str, Array] = field(default_factory=dict)
    """For each tensor, which of the group's factors each of its channels gets."""

    @property
    def size(self) -> int:
        return 1 + max(int(slots.max()) for slots in self.slots.values())


def find_groups(
    graph: Graph, layers: Container[str], surveyed: Container[str], axis: int
) -> list[Group]:
    groups, seen = [], set[str]()
    for start in (name for name in graph.activations if name not in seen):
        group, others = group_around(graph, start, layers, axis)
        seen.update(group.tensors)
        sound = not others and all(name in surveyed for name in group.tensors)
        pictures = all(len(graph.tensors[name].shape or ()) == 4 for _, name in group.gates)
        opened = pictures and all(_opens_gate(graph, op) for op, _ in group.gates)
        if sound and opened and group.readers and set(graph.outputs).isdisjoint(group.tensors):
            group.slots = _slots(graph, set(group.tensors), axis)
            groups.append(group)
    return groups


def group_around(
    graph: Graph, start: str, layers: Container[str], axis: int
) -> tuple[Group, list[str]]:
    """All that shares a tensor's factors, and those of its tensors that no layer can scale."""
    group, others, seen = Group(tensors=[start]), [], {start}
    for name in group.tensors:
        producer = graph.producers.get(name)
        linked = list(_carried_inputs(graph, producer, axis) if producer else ())
        if producer and producer.name in layers and not producer.bounded:
            group.writers.append(producer)
        elif not linked:
            others.append(name)
        for op in graph.consumers[name]:
            if name in _carried_inputs(graph, op, axis):
                linked += op.outputs
            elif op.name in layers:
                group.readers.append(op)
            else:
                group.gates.append((op, name))
        group.tensors += (other for other in dict.fromkeys(linked) if other not in seen)
        seen.update(linked)
    return group, others


def _slots(graph: Graph, tensors: set[str], axis: int) -> dict[str, Array]:
    """Number each channel's factor. A writer brings new ones, and a sum merges its terms'."""
    slots: dict[str, Array] = {}
    merged = np.arange(0)
    for name in (name for name in graph.activations if name in tensors):
        op = graph.producers[name]
        sources = [slots[source] for source in _carried_inputs(graph, op, axis)]
        if not sources:
            slots[name] = len(merged) + np.arange(channel_count(graph, name, axis) or 0)
            merged = np.concatenate([merged, slots[name]])
        elif _joins_channels(graph, op, axis):
            slots[name] = np.concatenate(sources)
        else:
            slots[name] = sources[0]
            while np.ptp(terms := merged[np.array(sources)], axis=0).any():
                lowest = np.arange(len(merged))
                np.minimum.at(lowest, terms, terms.min(axis=0, keepdims=True).repeat(len(terms), 0))
                merged = lowest[merged]
    numbers = np.unique(merged, return_inverse=True)[1]
    return {name: numbers[own] for name, own in slots.items()}


def is_gate(graph: Graph, name: str) -> bool:
    """Whether a tensor is a constant, or is bounded as the factor in a gating product is."""
    op = graph.producers.get(name)
    if not op:
        return graph.tensors[name].constant
    if op.kind in ("mul", "reshape"):
        return all(is_gate(graph, source) for source in op.inputs)
    return op.bounded


def _opens_gate(graph: Graph, op: Op) -> bool:
    if sum(not graph.tensors[name].constant for name in op.inputs) != 1:
        return _sums_gated(graph, op)
    after = graph.consumers[op.outputs[0]]
    return op.bounded or (op.kind == "add" and len(after) == 1 and after[0].bounded)


def _sums_gated(graph: Graph, op: Op) -> bool:
    terms = (graph.producers.get(name) for name in op.inputs)
    products = [term for term in terms if term and term.kind == "mul"]
    gated = any(is_gate(graph, name) for term in products for name in term.inputs)
    return op.kind == "add" and gated and len(set(op.inputs)) == 2


def _carried_inputs(graph: Graph, op: Op, axis: int) -> tuple[str, ...]:
    """The inputs whose channel factors appear unchanged in the op's output."""
    if op.bounded or len(op.outputs) != 1:
        return ()
    carried: tuple[str, ...]
    if _joins_channels(graph, op, axis):
        return op.inputs
    if op.kind == "mul":
        data = tuple(name for name in op.inputs if not is_gate(graph, name))
        carried = data if len(data) == 1 else ()
    elif op.kind == "add":
        shifts = any(graph.tensors[name].constant for name in op.inputs)
        carried = () if shifts or _sums_gated(graph, op) else op.inputs
    elif op.kind in ("relu", "pool") or (op.kind == "pad" and len(op.inputs) == 2):
        carried = op.inputs[:1]
    elif op.kind in ("mean", "reshape") and pixel_count(graph, op.outputs[0], axis) == 1:
        keeps_channels = op.kind == "mean" or pixel_count(graph, op.inputs[0], axis) == 1
        carried = op.inputs[:1] if keeps_channels else ()
    else:
        return ()
    counts = {channel_count(graph, name, axis) for name in (*carried, *op.outputs)}
    return carried if len(counts) == 1 and None not in counts else ()


def _joins_channels(graph: Graph, op: Op, axis: int) -> bool:
    if op.kind != "concat" or any(graph.tensors[name].constant for name in op.inputs):
        return False
    whole, *parts = (channel_count(graph, name, axis) or 0 for name in (*op.outputs, *op.inputs))
    return all(parts) and sum(parts) == whole
