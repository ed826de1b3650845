"""MultiHeadAttention -> its two products in int8, for one head and one block of queries at a time.

Over a long sequence, attention is most of what dynamic quantization leaves in float. Blocks keep
the scores in the cache, without which the conversions cost more than the products gain.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from gatecast_stages.attention.fusing import DOMAIN, input_of
from gatecast_stages.graph import Recipe
from gatecast_stages.onnx.model import add_constant

LONG = 512
"""The number of keys from which the products gain clearly more than their quantization costs."""
BLOCK_SCORES = 600_000
_AXES_AS_INPUT_OPSET = 18
_TINY = np.float32(1e-20)


class _Tape:
    """Adds nodes before one that they replace."""

    def __init__(self, model: ir.Model, replaced: ir.Node) -> None:
        self._model, self._replaced, self._count = model, replaced, 0

    def many(self, op: str, *inputs: Any, outputs: int, **attributes: Any) -> list[ir.Value]:
        self._count += 1
        name = f"{self._replaced.name}/{op}_{self._count}"
        values = [
            x if isinstance(x, ir.Value) else add_constant(self._model, f"{name}/in", np.asarray(x))
            for x in inputs
        ]
        results = [ir.Value(name=f"{name}:{index}") for index in range(outputs)]
        domain = "" if op not in ("DynamicQuantizeMatMul", "MatMulIntegerToFloat") else DOMAIN
        node = ir.node(op, values, attributes, domain=domain, outputs=results, name=name)
        self._model.graph.insert_before(self._replaced, node)
        return results

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> ir.Value:
        return self.many(op, *inputs, outputs=1, **attributes)[0]

    def split(self, x: ir.Value, sizes: list[int], axis: int) -> list[ir.Value]:
        return self.many("Split", x, sizes, outputs=len(sizes), axis=axis)

    def reduce(self, op: str, x: ir.Value, axis: int, keepdims: int = 1) -> ir.Value:
        if self._model.opset_imports[""] < _AXES_AS_INPUT_OPSET:
            return self(op, x, axes=[axis], keepdims=keepdims)
        return self(op, x, [axis], keepdims=keepdims)


def quantize_attention(model: ir.Model, recipe: Recipe) -> None:
    """Rewrites each attention without a mask whose lengths are fixed and long."""
    limit = np.float32(63 if recipe.options.guards_saturation else 127)
    for node in [n for n in model.graph if _suits(n) and n.name not in recipe.float_ops]:
        result = _attend(_Tape(model, node), node, limit)
        result.type, result.shape = node.outputs[0].type, node.outputs[0].shape
        ir.convenience.replace_all_uses_with(node.outputs[0], result)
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


def _attend(op: _Tape, node: ir.Node, limit: np.float32) -> ir.Value:
    query, key, value = (input_of(node, index) for index in range(3))
    heads, scale = node.attributes.get_int("num_heads", 1), node.attributes.get_float("scale", 1)
    blocks = -(-_length(query) * _length(key) // BLOCK_SCORES)
    rows = [len(part) for part in np.array_split(np.arange(_length(query)), blocks)]

    def by_head(x: ir.Value, order: list[int]) -> ir.Value:
        return op("Transpose", op("Reshape", x, [0, 0, heads, -1]), perm=order)

    def each_head(x: ir.Value) -> list[ir.Value]:
        return op.split(x, [1] * heads, axis=1)

    # What all keys share does not change a softmax. What all values share is added back below.
    mean = np.full((1, _length(key)), 1 / _length(key), np.float32)  # ReduceMean is far slower.
    shared = op("MatMul", mean, value)
    keys = by_head(op("Sub", key, op("MatMul", mean, key)), [0, 2, 3, 1])
    keys, key_steps = _by_column(op, keys, limit)
    values, value_steps = _by_column(op, by_head(op("Sub", value, shared), [0, 2, 1, 3]), limit)
    key_steps = op("Mul", key_steps, np.float32(scale))
    parts = (by_head(query, [0, 2, 1, 3]), keys, key_steps, values, value_steps)
    results = []
    for queries, *operands in zip(*map(each_head, parts), strict=True):
        mixed = [_block(op, block, *operands) for block in op.split(queries, rows, axis=2)]
        results.append(op("Concat", *mixed, axis=2))
    return op("Add", op("Squeeze", op("Concat", *results, axis=3), [1]), shared)


def _by_column(op: _Tape, x: ir.Value, limit: np.float32) -> tuple[ir.Value, ir.Value]:
    """As int8, and the step of each column."""
    steps = op("Add", op("Div", op.reduce("ReduceMax", op("Abs", x), 2), limit), _TINY)
    return op("QuantizeLinear", op("Div", x, steps), np.float32(1), np.int8(0)), steps


def _block(op: _Tape, queries: ir.Value, *operands: ir.Value) -> ir.Value:
    keys, key_steps, values, value_steps = operands
    weights = op("Softmax", op("DynamicQuantizeMatMul", queries, keys, key_steps), axis=-1)
    # Each query has a step of its own, or one that looks everywhere would round to nothing.
    flat = op("Flatten", weights, axis=3)
    steps = op("Div", op.reduce("ReduceMax", flat, 1, keepdims=0), np.float32(255))
    levels = op("Reshape", op("QuantizeLinear", flat, steps, axis=0), op("Shape", weights))
    mixed = op("MatMulIntegerToFloat", levels, values, np.float32(1), value_steps)
    scaled = op("Mul", op("Flatten", mixed, axis=3), op("Unsqueeze", steps, [1]))
    return op("Reshape", scaled, op("Shape", mixed))


def _length(tokens: ir.Value) -> int:
    length = list(tokens.shape or ())[1]
    assert isinstance(length, int)
    return length
