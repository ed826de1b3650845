"""Which ops stay in float."""

from collections.abc import Container
from fnmatch import fnmatchcase

from gatecast_stages.errors import InputError, suggest
from gatecast_stages.graph import Graph
from gatecast_stages.quantization.options import QuantizeOptions


def asked_for(graph: Graph, options: QuantizeOptions) -> set[str]:
    names = {op.name for op in graph.ops if op.kind in options.keep_float}
    for pattern in options.exclude:
        matches = {
            op.name
            for op in graph.ops
            if pattern in (op.type, op.name) or fnmatchcase(op.name, pattern)
        }
        if not matches:
            raise InputError(
                f'exclude: "{pattern}" matches no op type and no op name. '
                + suggest(pattern, (op.type for op in graph.ops))
            )
        names |= matches
    return names


def without_range(graph: Graph, ranged: Container[str]) -> set[str]:
    """The ops that touch a tensor with infinities in it, such as an attention mask."""
    unusable = {name for name in graph.activations if name not in ranged}
    return {op.name for op in graph.ops if unusable.intersection((*op.inputs, *op.outputs))}


def already_quantized(graph: Graph) -> set[str]:
    """The ops that quantization-aware training gave ranges, which have to be kept."""
    conversions = [op for op in graph.ops if op.kind in ("quantize", "dequantize")]
    ranged = {name for op in conversions for name in (*op.inputs, *op.outputs)}
    return {op.name for op in graph.ops if ranged.intersection((*op.inputs, *op.outputs))}
