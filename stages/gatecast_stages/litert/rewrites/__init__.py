"""Exact rewrites of a LiteRT graph, one family per file."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.unpacking import read_unpacked
from gatecast_stages.runner import Array
from gatecast_stages.stage import Job, Product

Producers = dict[int, Operator]
Rule = Callable[[Flatbuffer, Operator, Producers], list[Operator] | None]
"""From an op and each tensor's producer to the ops that replace it, or None to decline."""


def rewrite(model: Flatbuffer, rules: Sequence[Rule]) -> int:
    count = 0
    for rule in rules:
        ops: list[Operator] = []
        producers: Producers = {}
        for op in model.ops:
            replacement = rule(model, op, producers)
            count += replacement is not None
            for kept in replacement or [op]:
                ops.append(kept)
                producers.update(dict.fromkeys(kept.outputs or (), kept))
        model.subgraph.operators = ops
    return count


def apply(job: Job[Any], rules: Sequence[Rule], unpack: bool = True) -> Product:
    """Without `unpack`, float16 and sparse weights stay small, and the rules cannot read them."""
    model = (read_unpacked if unpack else Flatbuffer.read)(job.model.path)
    if count := rewrite(model, rules):
        model.prune()
        model.write(job.destination)
    return Product(facts={"rewritten": count}, unchanged=not count)


def produced_by(model: Flatbuffer, tensor: int, producers: Producers, *types: str) -> Operator:
    """Gives the op that computes a tensor, or None unless it is of one of these types."""
    op = producers.get(tensor)
    return op if op and model.type_of(op) in types else None


def values_of(model: Flatbuffer, tensor: int, producers: Producers) -> Array | None:
    """Gives a dense constant, also one that is stored as float16, or None for any other tensor."""
    widening = produced_by(model, tensor, producers, "DEQUANTIZE")
    stored = widening.inputs[0] if widening else tensor
    if tensor < 0 or not model.is_constant(stored) or model.tensors[stored].sparsity:
        return None
    if model.dtype(stored) in ("int4", "string") or (widening and model.dtype(stored) != "float16"):
        return None
    return model.constant(stored).astype(model.dtype(tensor), copy=False)


class Readers:
    """The types of the ops that read each tensor, as they were when a rule first asked."""

    def __init__(self) -> None:
        self._types: dict[int, list[str]] = defaultdict(list)

    def of(self, model: Flatbuffer, tensor: int) -> list[str]:
        if not self._types:
            for op in model.ops:
                for read in op.inputs or ():
                    self._types[read].append(model.type_of(op))
            for output in model.subgraph.outputs:
                self._types[output].append("output")
        return self._types[tensor]
