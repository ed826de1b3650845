"""Finds the float ops that sit between two quantized regions of an executed graph."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

BETWEEN = "between:"
"""In `exclude`, it starts a list of op types, joined by `+`, whose islands are to be joined."""


class Node(NamedTuple):
    type: str
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]


def float_islands(
    nodes: Sequence[Node], inputs: Iterable[Hashable], quantize: str, dequantize: str
) -> tuple[dict[str, int], int]:
    """The ops on a float path from a dequantization to a quantization, and how many such paths
    end. `nodes` are in running order. Dequantized weights start no path."""
    varying, floating = set(inputs), set[Hashable]()
    for node in nodes:
        if varying.intersection(node.inputs):
            varying.update(node.outputs)
            carries = node.type != quantize and floating.intersection(node.inputs)
            if node.type == dequantize or carries:
                floating.update(node.outputs)
    ends = [node for node in nodes if node.type == quantize and node.inputs[0] in floating]
    wanted, found = {node.inputs[0] for node in ends}, Counter[str]()
    for node in reversed(nodes):
        if node.type != dequantize and wanted.intersection(node.outputs):
            found[node.type] += 1
            wanted.update(floating.intersection(node.inputs))
    return dict(found), len(ends)
