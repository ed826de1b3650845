"""The parts of a graph that might be worth leaving in float."""

from collections.abc import Container, Iterable, Mapping
from itertools import groupby

from gatecast_stages.graph import WEIGHTED, Graph
from gatecast_stages.quantization.activations import answers

Runs = tuple[tuple[int, int], ...]
"""The first and last of some consecutive ops, counted from 1."""

_NOISIEST = 3
_STRETCHES = 6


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


def stretches(graph: Graph, fixed: Container[str]) -> dict[str, Runs]:
    """Cut the graph into equal parts, which catch what the prediction cannot see."""
    size, found = -(-len(graph.ops) // _STRETCHES) or 1, {}
    for start in range(0, len(graph.ops), size):
        stretch = graph.ops[start : start + size]
        found[f"ops {start + 1} to {start + len(stretch)}"] = {op.name for op in stretch}
    return _as_runs(graph, found, fixed)


def joined(one: Runs, other: Runs) -> Runs:
    return _runs(n for first, last in (*one, *other) for n in range(first, last + 1))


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
