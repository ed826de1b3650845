"""The parts of a graph that might be worth leaving in float."""

import math
from collections.abc import Container, Iterable, Mapping
from itertools import groupby, pairwise
from typing import NamedTuple

from gatecast_stages.graph import WEIGHTED, Graph, Op
from gatecast_stages.quantization.activations import answers

Runs = tuple[tuple[int, int], ...]
"""The first and last of some consecutive ops, counted from 1."""

_NOISIEST = 3
_FREE_SIDE = 32
_SIZE_SHARE = 0.4
"""What making all the weights smaller is worth, beside making all the work quicker."""
_VALUE_WORK = 16
"""Moving a value through memory takes as long as so many multiplications."""


class Block(NamedTuple):
    """A layer, and the ops that follow it."""

    ops: Runs
    work: float
    """What there is to gain from it in int8, by its time and its size."""


def likeliest(graph: Graph, noise: Mapping[str, float], fixed: Container[str]) -> dict[str, Runs]:
    """The regions likeliest to be noisy, by description. The `fixed` ops have to stay integer."""
    layers = [number for number, op in enumerate(graph.ops) if op.kind in WEIGHTED]
    found = {
        # A stem sees raw pixels and has few channels to spread its errors over.
        "the first two layers": {op.name for op in graph.ops[: layers[2] if layers[2:] else 0]},
        "the last layer": _around(graph, *answers(graph)),
    }
    for name in sorted(noise, key=noise.__getitem__, reverse=True):
        if len(found) == _NOISIEST + 2:
            break
        region = _around(graph, name)
        if not any(region <= known for known in found.values()):
            number = graph.ops.index(graph.producers[name]) + 1
            found[f"the layers around op {number}"] = region
    return _as_runs(graph, found, fixed)


def blocks(graph: Graph, fixed: Container[str]) -> list[Block]:
    """Cut the graph before each layer but the first."""
    numbers = {op.name: number for number, op in enumerate(graph.ops, 1) if op.name not in fixed}
    cuts = [0, *[place for place, op in enumerate(graph.ops) if op.kind in WEIGHTED][1:], None]
    parts = ([op for op in graph.ops[a:b] if op.name in numbers] for a, b in pairwise(cuts))
    work = {op.name: _work(graph, op) for op in graph.ops}
    layers = (
        op for op in graph.ops if op.kind in WEIGHTED and graph.tensors[op.inputs[1]].constant
    )
    size = {op.name: math.prod(_sizes(graph, op.inputs[1])) for op in layers}
    per_weight = _SIZE_SHARE * sum(work.values()) / (sum(size.values()) or 1)
    return [
        Block(
            _runs(numbers[op.name] for op in ops),
            sum(work[op.name] + per_weight * size.get(op.name, 0) for op in ops),
        )
        for ops in parts
        if ops
    ]


def joined(*parts: Runs) -> Runs:
    return _runs(n for runs in parts for first, last in runs for n in range(first, last + 1))


def _work(graph: Graph, op: Op) -> float:
    """Estimates an op's time in multiplications, which unlike a timing is the same on each run."""
    result = _sizes(graph, op.outputs[0]) if op.outputs else []
    weights = _sizes(graph, op.inputs[1]) if op.kind in WEIGHTED else []
    channels = next((dim for dim in (*weights[:1], *weights[-1:]) if dim in result[1:]), 1)
    return math.prod(result) * (_VALUE_WORK + math.prod(weights) / channels)


def _sizes(graph: Graph, name: str) -> list[int]:
    return [dim or _FREE_SIDE for dim in graph.tensors[name].shape or ()]


def _as_runs(
    graph: Graph, regions: Mapping[str, set[str]], fixed: Container[str]
) -> dict[str, Runs]:
    numbers = {op.name: number for number, op in enumerate(graph.ops, 1)}
    return {
        label: runs
        for label, region in regions.items()
        if (runs := _runs(numbers[name] for name in region if name not in fixed))
    }


def _runs(numbers: Iterable[int]) -> Runs:
    groups = groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    return tuple((run[0][1], run[-1][1]) for run in (list(group) for _, group in groups))


def _around(graph: Graph, *names: str) -> set[str]:
    """The ops between the layers that write tensors and those that read them, and those layers."""
    tensors, ops = list(names), set[str]()
    for tensor in tensors:
        producer = graph.producers.get(tensor)
        for op in (*([producer] if producer else []), *graph.consumers[tensor]):
            # A sum ends the region too, or a residual path would draw in a whole stage.
            joins = op.kind == "add" and not any(graph.tensors[n].constant for n in op.inputs)
            if op.name not in ops and op.kind not in WEIGHTED and not joins:
                tensors += (n for n in (*op.inputs, *op.outputs) if not graph.tensors[n].constant)
            ops.add(op.name)
    return ops
