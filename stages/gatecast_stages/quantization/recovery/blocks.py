"""Cuts a graph into the blocks that a search gives one precision each."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby

from gatecast_stages.graph import WEIGHTED, Graph, Op
from gatecast_stages.options.quantize import Runs

OP_OVERHEAD = 20_000
"""What running one more op costs, in values."""
_FREE_SIDE = 32
_LONG_TAIL = 10
_VALUE_WORK = 16
"""Moving a value through memory takes as long as so many multiplications."""
_MANY_WEIGHTS = 1024
"""With so many, an op of another kind is a layer too, as a recurrent one is."""


@dataclass(frozen=True)
class Block:
    """A layer with the ops that follow it, or the ops before the first layer or after the last."""

    ops: Mapping[str, int]
    """Their places in the graph, counted from 1."""
    weights: int = 0
    can_be_integer: bool = True
    """Whether its weights are those of a convolution or a dense layer."""
    work: float = 1
    """An estimate of its time in multiplications, which unlike a timing is the same on each run."""
    inflow: float = 1
    """The values to convert where the block before it has another precision."""


def blocks_of(graph: Graph, fixed: Container[str], counts: Mapping[str, int]) -> list[Block]:
    """Leaves out the `fixed` ops. `counts` has the number of values in some of the tensors."""

    def count(name: str) -> int:
        return counts.get(name) or math.prod(_sizes(graph, name))

    def block(ops: list[Op]) -> Block:
        read = {name for op in ops for name in op.inputs} - {n for op in ops for n in op.outputs}
        return Block(
            {op.name: numbers[op.name] for op in ops},
            sum(_weights(graph, op) for op in ops),
            any(op.kind in WEIGHTED for op in ops),
            1 + sum(count(name) * _work_per_value(graph, op) for op in ops for name in op.outputs),
            OP_OVERHEAD + sum(count(name) for name in read if not graph.tensors[name].constant),
        )

    numbers = {op.name: number for number, op in enumerate(graph.ops, 1)}
    members, owners = defaultdict(list), _owners(graph)
    for op in (op for op in graph.ops if op.name not in fixed):
        members[owners[op.name]].append(op)
    return [block(ops) for owner in sorted(members) for ops in _cut(members[owner])]


def runs_of(blocks: Iterable[Block]) -> Runs:
    numbers = sorted(number for block in blocks for number in block.ops.values())
    groups = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    return tuple((run[0][1], run[-1][1]) for run in (list(group) for _, group in groups))


def _cut(ops: list[Op]) -> list[list[Op]]:
    """Parts a layer from a long row of ops after it, such as a spelled-out normalisation."""
    end = next((n + 1 for n, op in enumerate(ops) if op.kind in WEIGHTED), len(ops))
    end += sum(op.kind == "relu" for op in ops[end : end + 1])
    return [ops[:end], ops[end:]] if len(ops) - end > _LONG_TAIL else [ops]


def _owners(graph: Graph) -> dict[str, int]:
    """Gives each op the place of the latest layer that leads to it, or of the one that it pads."""
    owners: dict[str, int] = {}
    weighted = (op for op in graph.ops if op.kind in WEIGHTED or _weights(graph, op))
    layers = {op.name for op in weighted if not op.folded}
    for number, op in enumerate(graph.ops, 1):
        before = (owners[graph.producers[n].name] for n in op.inputs if n in graph.producers)
        owners[op.name] = number if op.name in layers else max(before, default=0)
    last = len(graph.ops) + 1
    for op in (op for op in reversed(graph.ops) if op.name not in layers):
        after = {owners[one.name] for name in op.outputs for one in graph.consumers[name]}
        if after <= {last} and op.kind != "relu":
            owners[op.name] = last
        elif (op.folded or op.rearranges) and len(after) == 1:
            owners[op.name] = after.pop()
    return owners


def _weights(graph: Graph, op: Op) -> int:
    tensors = (graph.tensors[name] for name in op.inputs)
    arrays = (t for t in tensors if t.constant and t.dtype == "float32" and len(t.shape or ()) > 1)
    count = sum(math.prod(_sizes(graph, array.name)) for array in arrays)
    return count if op.kind in WEIGHTED or (op.kind == "other" and count >= _MANY_WEIGHTS) else 0


def _work_per_value(graph: Graph, op: Op) -> float:
    weights = _sizes(graph, op.inputs[1]) if op.kind in WEIGHTED else []
    result = _sizes(graph, op.outputs[0])[1:]
    channels = next((dim for dim in (*weights[:1], *weights[-1:]) if dim in result), 1)
    return _VALUE_WORK + math.prod(weights) / channels


def _sizes(graph: Graph, name: str) -> list[int]:
    shape = graph.tensors[name].shape or ()
    return [dim or (_FREE_SIDE if axis else 1) for axis, dim in enumerate(shape)]
