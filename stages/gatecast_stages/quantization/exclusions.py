"""Which ops stay in float."""

from collections.abc import Container, Sequence
from fnmatch import fnmatchcase

from gatecast_stages.errors import InputError, suggest
from gatecast_stages.graph import WEIGHTED, Graph, Op
from gatecast_stages.inference.islands import BETWEEN
from gatecast_stages.options.quantize import QuantizeOptions


def asked_for(graph: Graph, options: QuantizeOptions) -> set[str]:
    names = {op.name for op in graph.ops if op.kind in options.keep_float}
    for pattern in options.exclude:
        if pattern.startswith(BETWEEN):
            matches = _between(graph, pattern.removeprefix(BETWEEN).split("+"))
        else:
            matches = {op.name for op in graph.ops if _answers_to(op, pattern)}
        if not matches:
            raise InputError(
                f'exclude: "{pattern}" matches no op type and no op name. '
                + suggest(pattern, (op.type for op in graph.ops))
            )
        names |= matches
    return names


def _answers_to(op: Op, pattern: str) -> bool:
    return pattern in (op.type, op.name) or fnmatchcase(op.name, pattern)


def _between(graph: Graph, types: Container[str]) -> set[str]:
    """The ops that ops of these types cut off from every layer with weights, and those ops."""
    reached = [op for op in graph.ops if op.kind in WEIGHTED and op.type not in types]
    names = {op.name for op in reached}
    for op in reached:
        for tensor in (
            name for name in (*op.inputs, *op.outputs) if not graph.tensors[name].constant
        ):
            for other in (graph.producers.get(tensor), *graph.consumers[tensor]):
                if other and other.name not in names and other.type not in types:
                    names.add(other.name)
                    reached.append(other)
    return {op.name for op in graph.ops} - names


def joined_to(graph: Graph, anchors: Sequence[Op], names: set[str]) -> set[str]:
    """Finds the named ops that a path of named ops joins to an anchor, or all without anchors.

    An integer op that is cut off from every layer would not repay its conversions.
    """
    ops = [op for op in anchors if op.name in names]
    found = {op.name for op in ops}
    for op in ops:
        before = (graph.producers.get(name) for name in op.inputs)
        for other in (*before, *(one for name in op.outputs for one in graph.consumers[name])):
            if other and other.name in names and other.name not in found:
                found.add(other.name)
                ops.append(other)
    return found if anchors else names


def without_range(graph: Graph, ranged: Container[str]) -> set[str]:
    """The ops that touch a tensor with infinities in it, such as an attention mask."""
    return graph.touching({name for name in graph.activations if name not in ranged})


def already_quantized(graph: Graph) -> set[str]:
    """The ops that quantization-aware training gave ranges, which have to be kept."""
    conversions = [op for op in graph.ops if op.converts]
    return graph.touching({name for op in conversions for name in (*op.inputs, *op.outputs)})


def must_be_integer(graph: Graph, options: QuantizeOptions) -> set[str]:
    """The ops that `integer_only` or `io` does not allow to stay in float."""
    ends = {*graph.inputs, *graph.outputs} if options.io != "float" else set()
    return {op.name for op in graph.ops} if options.integer_only else graph.touching(ends)
