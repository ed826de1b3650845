"""Finds where a model's sizes start to depend on its data, as in a detector's post-processing."""

from collections.abc import Iterable

from gatecast_stages.graph import WEIGHTED, Graph, Op

_SELECTING = frozenset({
    "NonMaxSuppression", "NonZero", "Unique", "Compress", "NON_MAX_SUPPRESSION_V4",
    "NON_MAX_SUPPRESSION_V5", "WHERE", "UNIQUE", "TFLite_Detection_PostProcess",
})  # fmt: skip
"""The ops whose number of results depends on the values that they are given."""
_READING_SIZES = ("Shape", "Size", "SHAPE")


def cut_before_selection(graph: Graph) -> tuple[str, ...]:
    """The outputs that leave out every such op, and from which the caller can compute the rest.

    There are none where the model has no such op, or where no layer would be left.
    """
    data, selected = reached_by(graph, graph.inputs)
    if selected.isdisjoint(graph.outputs):
        return ()
    after = (op for op in graph.ops if selected.intersection(op.outputs))
    ends = data.intersection(name for op in after for name in op.inputs)
    for op in reversed(graph.ops):  # A mask or an order says less than the scores that gave it.
        if exact := {name for name in ends.intersection(op.outputs) if _is_exact(graph, name)}:
            ends = (ends - exact) | data.intersection(op.inputs)
    at_hand = ends | data.intersection(graph.outputs)
    for op in graph.ops:
        if _follows_from(op, at_hand, data):
            ends.difference_update(op.outputs)
            at_hand.update(op.outputs)
    names = [name for name in graph.producers if name in ends and name not in graph.outputs]
    kept = (*(name for name in graph.outputs if name not in selected), *names)
    layers = (name for op in graph.ops if op.kind in WEIGHTED for name in op.outputs)
    return kept if reached_by(graph, data.intersection(layers))[0].intersection(kept) else ()


def reached_by(graph: Graph, tensors: Iterable[str]) -> tuple[set[str], set[str]]:
    """The tensors whose values depend on these, and apart from them those whose sizes do."""
    data, selected = set(tensors), set[str]()
    for op in graph.ops:
        if selected.intersection(op.inputs) or (op.type in _SELECTING and data & {*op.inputs}):
            selected.update(op.outputs)
        elif data.intersection(op.inputs) and op.type not in _READING_SIZES:
            data.update(op.outputs)
    return data, selected


def _is_exact(graph: Graph, name: str) -> bool:
    return graph.tensors[name].dtype in ("bool", "int32", "int64")


def _follows_from(op: Op, at_hand: set[str], data: set[str]) -> bool:
    read = data.intersection(op.inputs)
    return bool(read) and read <= at_hand and op.kind not in WEIGHTED
