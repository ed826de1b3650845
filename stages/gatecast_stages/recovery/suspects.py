"""The parts of a graph that might be worth leaving in float."""

from collections.abc import Mapping

from gatecast_stages.graph import WEIGHTED, Graph
from gatecast_stages.quantization.activations import answers

_NOISIEST = 5
_STRETCHES = 6


def suspects(graph: Graph, noise: Mapping[str, float]) -> dict[str, frozenset[str]]:
    """By a description, the likeliest first. The stretches catch what the prediction cannot see."""
    found = {"the last layer": frozenset().union(*(_around(graph, n) for n in answers(graph)))}
    # A stem sees raw pixels and has few channels to spread its errors over.
    layers = [number for number, op in enumerate(graph.ops) if op.kind in WEIGHTED]
    stem = graph.ops[: layers[2]] if layers[2:] else ()
    found = {"the first two layers": frozenset(op.name for op in stem), **found}
    for name in sorted(noise, key=noise.__getitem__, reverse=True):
        region = _around(graph, name)
        if len(found) < _NOISIEST + 2 and not any(region <= known for known in found.values()):
            numbers = [number for number, op in enumerate(graph.ops, 1) if op.name in region]
            found[f"the layers around op {numbers[len(numbers) // 2]}"] = region
    size = -(-len(graph.ops) // _STRETCHES)
    for start in range(0, len(graph.ops), size):
        stretch = graph.ops[start : start + size]
        found[f"ops {start + 1} to {start + len(stretch)}"] = frozenset(op.name for op in stretch)
    return {label: region for label, region in found.items() if region}


def _around(graph: Graph, name: str) -> frozenset[str]:
    """The ops between the layers that write a tensor and those that read it, and those layers."""
    tensors, ops = [name], set[str]()
    for tensor in tensors:
        producer = graph.producers.get(tensor)
        for op in (*([producer] if producer else []), *graph.consumers[tensor]):
            # A sum ends the region too, or a residual path would draw in a whole stage.
            joins = op.kind == "add" and not any(graph.tensors[n].constant for n in op.inputs)
            if op.name not in ops and op.kind not in WEIGHTED and not joins:
                tensors += (n for n in (*op.inputs, *op.outputs) if not graph.tensors[n].constant)
            ops.add(op.name)
    return frozenset(ops)
