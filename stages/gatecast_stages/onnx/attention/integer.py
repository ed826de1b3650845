"""MultiHeadAttention -> its two products in int8, for one head and one block of queries at a time.

Over a long sequence, attention is most of what dynamic quantization leaves in float. Blocks keep
the scores in the cache, without which the conversions cost more than the products gain.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from gatecast_stages.graph import Recipe
from gatecast_stages.onnx.nodes import input_of, shaped_like
from gatecast_stages.onnx.tape import CONTRIB, Tape

LONG = 512
"""The number of keys from which the products gain clearly more than their quantization costs."""
BLOCK_SCORES = 600_000
_TINY = np.float32(1e-20)


def quantize_attention(model: ir.Model, recipe: Recipe) -> None:
    """Rewrites each attention without a mask whose lengths are fixed and long."""
    limit = np.float32(63 if recipe.options.guards_saturation else 127)
    for node in [n for n in model.graph if _suits(n) and n.name not in recipe.float_ops]:
        result = _attend(Tape(model, node, str(node.name)), node, limit)
        ir.convenience.replace_all_uses_with(node.outputs[0], shaped_like(result, node.outputs[0]))
        model.graph.remove(node, safe=True)


def _suits(node: ir.Node) -> bool:
    if node.op_type != "MultiHeadAttention" or (len(node.inputs), len(node.outputs)) != (3, 1):
        return False
    if input_of(node, 0).dtype != ir.DataType.FLOAT:
        return False
    shapes = [list(input_of(node, index).shape or ()) for index in range(3)]
    fixed = all(len(s) == 3 and all(isinstance(size, int) for size in s[1:]) for s in shapes)
    plain = node.attributes.keys() == {"num_heads", "scale"} and node.attributes.get_float("scale")
    long = fixed and min(_length(input_of(node, index)) for index in (0, 1)) >= LONG
    return bool(plain and long) and not node.outputs[0].is_graph_output()


def _attend(op: Tape, node: ir.Node, limit: np.float32) -> ir.Value:
    query, key, value = (input_of(node, index) for index in range(3))
    heads, scale = node.attributes.get_int("num_heads", 1), node.attributes.get_float("scale", 1)
    blocks = -(-_length(query) * _length(key) // BLOCK_SCORES)
    rows = [len(part) for part in np.array_split(np.arange(_length(query)), blocks)]

    def by_head(x: ir.Value, order: list[int]) -> ir.Value:
        return op("Transpose", op("Reshape", x, [0, 0, heads, -1]), perm=order)

    def split(x: ir.Value, sizes: list[int], axis: int) -> Sequence[ir.Value]:
        return op.many("Split", x, sizes, outputs=len(sizes), axis=axis)

    # What all keys share does not change a softmax. What all values share is added back below.
    mean = np.full((1, _length(key)), 1 / _length(key), np.float32)  # ReduceMean is far slower.
    shared = op("MatMul", mean, value)
    keys = by_head(op("Sub", key, op("MatMul", mean, key)), [0, 2, 3, 1])
    keys, key_steps = _by_column(op, keys, limit)
    values, value_steps = _by_column(op, by_head(op("Sub", value, shared), [0, 2, 1, 3]), limit)
    key_steps = op("Mul", key_steps, np.float32(scale))
    parts = (by_head(query, [0, 2, 1, 3]), keys, key_steps, values, value_steps)
    results = []
    for queries, *operands in zip(*(split(x, [1] * heads, 1) for x in parts), strict=True):
        mixed = [_block(op, block, *operands) for block in split(queries, rows, 2)]
        results.append(op("Concat", *mixed, axis=2))
    return op("Add", op("Squeeze", op("Concat", *results, axis=3), [1]), shared)


def _by_column(op: Tape, x: ir.Value, limit: np.float32) -> tuple[ir.Value, ir.Value]:
    """Round a matrix to int8, and give the step of each column."""
    steps = op("Add", op("Div", op.reduce("ReduceMax", op("Abs", x), [2]), limit), _TINY)
    return op("QuantizeLinear", op("Div", x, steps), np.float32(1), np.int8(0)), steps


def _block(op: Tape, queries: ir.Value, *operands: ir.Value) -> ir.Value:
    keys, key_steps, values, value_steps = operands
    scores = op("DynamicQuantizeMatMul", queries, keys, key_steps, domain=CONTRIB)
    weights = op("Softmax", scores, axis=-1)
    # Each query has a step of its own, or one that looks everywhere would round to nothing.
    flat = op("Flatten", weights, axis=3)
    steps = op("Div", op.reduce("ReduceMax", flat, [1], keepdims=0), np.float32(255))
    levels = op("Reshape", op("QuantizeLinear", flat, steps, axis=0), op("Shape", weights))
    mixed = op("MatMulIntegerToFloat", levels, values, np.float32(1), value_steps, domain=CONTRIB)
    scaled = op("Mul", op("Flatten", mixed, axis=3), op("Unsqueeze", steps, [1]))
    return op("Reshape", scaled, op("Shape", mixed))


def _length(tokens: ir.Value) -> int:
    length = list(tokens.shape or ())[1]
    assert isinstance(length, int)
    return length
