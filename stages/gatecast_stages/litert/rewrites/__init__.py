"""Exact rewrites of a LiteRT graph, one family per file."""

from collections.abc import Callable, Sequence
from typing import Any

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.unpacking import read_unpacked
from gatecast_stages.stage import Job, Product

Rule = Callable[[Flatbuffer, Operator, dict[int, Operator]], list[Operator] | None]
"""From an op and each tensor's producer to the ops that replace it, or None to decline."""


def rewrite(model: Flatbuffer, rules: Sequence[Rule]) -> int:
    count = 0
    for rule in rules:
        ops: list[Operator] = []
        producers: dict[int, Operator] = {}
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
