"""merge(Softmax(split(q) @ split(k)' * scale + mask) @ split(v)) -> MultiHeadAttention(q, k, v).

ONNX Runtime fuses only the layouts that older exporters wrote. Its fused kernel does without the
transposes, and without a mask it never holds the whole matrix of scores.
"""

import math
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from gatecast_stages.onnx.nodes import (
    constant_of,
    input_of,
    made_by,
    number_of,
    only_reader,
    producer_of,
    rank_of,
)
from gatecast_stages.onnx.rewriting import rewrite
from gatecast_stages.onnx.tape import CONTRIB, Tape

_HEADS_FIRST = (0, 2, 1, 3)
_KEYS_LAST = (0, 2, 3, 1)


class DeclinedError(Exception):
    """This softmax is not the heart of an attention that the fused op can do."""


@dataclass(frozen=True)
class Heads:
    tokens: ir.Value
    """[batch, length, heads * size], before it was split."""
    count: int
    scale: float


def fuse(model: ir.Model) -> int:
    count = 0
    for node in [node for node in model.graph if node.op_type == "Softmax"]:
        try:
            _fuse_one(model, node)
            count += 1
        except DeclinedError:
            continue
    if count:
        _keep_norms_apart(model.graph)
    return count


def _fuse_one(model: ir.Model, softmax: ir.Node) -> None:
    default_axis = -1 if model.opset_imports[""] > 12 else 1
    _require(softmax.attributes.get_int("axis", default_axis) in (-1, 3))
    scores, mask = _unmasked(input_of(softmax, 0))
    scores, scale = _unscaled(scores)
    product = _found(made_by(scores, "MatMul"))
    query = _heads(input_of(product, 0), _HEADS_FIRST)
    key = _heads(input_of(product, 1), _KEYS_LAST)
    weights = softmax.outputs[0]
    weighted = _found(only_reader(weights, ["MatMul"], but_shapes=True))
    value = _heads(input_of(weighted, 1), _HEADS_FIRST)
    back = _found(only_reader(weighted.outputs[0], ["Transpose"], but_shapes=True))
    merged = _found(only_reader(back.outputs[0], ["Reshape"], but_shapes=True))
    result = merged.outputs[0]
    _require(weighted.inputs[0] is weights and value.scale == 1)
    _require(query.count == key.count == value.count and rank_of(result) == 3)
    _require(tuple(back.attributes.get_ints("perm", ())) == _HEADS_FIRST)
    _require(query.tokens.dtype == ir.DataType.FLOAT and not result.is_graph_output())
    _require(_same_rows(query.tokens, result))
    op = Tape(model, merged, str(softmax.name))
    masking = [None, None, _full_mask(op, mask, query.tokens, key.tokens)] if mask else []
    inputs = [query.tokens, key.tokens, value.tokens, *masking]
    scale *= query.scale * key.scale
    fused = op("MultiHeadAttention", *inputs, domain=CONTRIB, num_heads=query.count, scale=scale)
    producer_of(fused).name = f"{softmax.name}/MultiHeadAttention"  # `exclude` may use this name.
    # No other tool can infer these through an op of ONNX Runtime's own.
    fused.type, fused.shape = query.tokens.type, result.shape
    result.replace_all_uses_with(fused)


def _keep_norms_apart(graph: ir.Graph) -> None:
    """Turn the Add before a layer norm into a Sum, which ONNX Runtime leaves alone.

    Version 1.32 joins an Add and a layer norm into a kernel that is slower than the two.
    """
    for node in graph:
        residual = node.op_type == "Add" and all(constant_of(v) is None for v in node.inputs)
        if residual and any(n.op_type == "LayerNormalization" for n in node.outputs[0].consumers()):
            node.op_type = "Sum"


def _unmasked(scores: ir.Value) -> tuple[ir.Value, ir.Value | None]:
    if not (node := made_by(scores, "Add")):
        return scores, None
    for side in (0, 1):
        if made_by(_unscaled(input_of(node, side))[0], "MatMul"):
            return input_of(node, side), input_of(node, 1 - side)
    raise DeclinedError


def _unscaled(value: ir.Value) -> tuple[ir.Value, float]:
    """What was multiplied or divided by single numbers to give this, and by how much."""
    if not (node := made_by(value, "Mul") or made_by(value, "Div")):
        return value, 1.0
    for side in (1, 0) if node.op_type == "Mul" else (1,):
        if not math.isnan(number := number_of(node.inputs[side])):
            _require(number != 0)
            inner, scale = _unscaled(input_of(node, 1 - side))
            return inner, scale * number if node.op_type == "Mul" else scale / number
    return value, 1.0


def _heads(value: ir.Value, wanted: tuple[int, ...]) -> Heads:
    order, (value, scale) = [0, 1, 2, 3], _unscaled(value)
    while node := made_by(value, "Transpose"):
        permutation = node.attributes.get_ints("perm", ())
        _require(len(permutation) == 4)
        order = [permutation[axis] for axis in order]
        value, factor = _unscaled(input_of(node, 0))
        scale *= factor
    split = _found(made_by(value, "Reshape"))
    tokens, factor = _unscaled(input_of(split, 0))
    _require(tuple(order) == wanted and rank_of(tokens) == 3 and _same_rows(tokens, value))
    width, (count, size) = (tokens.shape or [0])[-1], _last_two(input_of(split, 1))
    _require(isinstance(width, int) and max(count, size) > 0)
    assert isinstance(width, int)
    _require(count <= 0 or size <= 0 or count * size == width)
    return Heads(tokens, count if count > 0 else width // size, scale * factor)


def _last_two(shape: ir.Value) -> tuple[int, int]:
    """The last two sizes of a constant shape, or of one joined from parts. An unknown is -1."""
    joined = made_by(shape, "Concat")
    sizes: list[int] = []
    for part in joined.inputs if joined else [shape]:
        sizes += [-1] if (known := constant_of(part)) is None else known.numpy().ravel().tolist()
    _require(len(sizes) > 1)
    return sizes[-2], sizes[-1]


def _full_mask(op: Tape, mask: ir.Value, query: ir.Value, key: ir.Value) -> ir.Value:
    """Expand a mask over the tokens. The fused op broadcasts only over batch and heads."""
    lengths = (op("Gather", op("Shape", tokens), [1]) for tokens in (query, key))
    return op("Expand", mask, op("Concat", [1, 1], *lengths, axis=0))


def _same_rows(one: ir.Value, other: ir.Value) -> bool:
    """Whether batch and length agree, as far as they are known. The gate checks the rest."""
    pairs = zip(list(one.shape or ())[:2], list(other.shape or ())[:2], strict=False)
    return all(a == b for a, b in pairs if isinstance(a, int) and isinstance(b, int))


def _found(node: ir.Node | None) -> ir.Node:
    if node is None:
        raise DeclinedError
    return node


def _require(condition: bool) -> None:
    if not condition:
        raise DeclinedError


run = partial(rewrite, edit=fuse)
