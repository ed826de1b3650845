"""merge(Softmax(split(q) @ split(k)' * scale + mask) @ split(v)) -> MultiHeadAttention(q, k, v).

ONNX Runtime fuses only the layouts that older exporters wrote. Its fused kernel does without the
transposes, and without a mask it never holds the whole matrix of scores.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.onnx.model import constant_of, read_for_editing, write
from gatecast_stages.options import RewriteOptions
from gatecast_stages.stage import Job, Product

DOMAIN = "com.microsoft"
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


def run(job: Job[RewriteOptions]) -> Product:
    model = read_for_editing(job.model.path)
    if count := fuse(model):
        write(model, job.destination)
    return Product(facts={"rewritten": count}, unchanged=not count)


def fuse(model: ir.Model) -> int:
    count = 0
    for node in [node for node in model.graph if node.op_type == "Softmax"]:
        try:
            _fuse_one(model.graph, node)
            count += 1
        except DeclinedError:
            continue
    if count:
        model.opset_imports[DOMAIN] = 1
        _keep_norms_apart(model.graph)
        passes.RemoveUnusedNodesPass()(model)
        passes.NameFixPass()(model)
    return count


def _fuse_one(graph: ir.Graph, softmax: ir.Node) -> None:
    _require(
        softmax.attributes.get_int("axis", -1 if graph.opset_imports[""] > 12 else 1) in (-1, 3)
    )
    scores, mask = _unmasked(input_of(softmax, 0))
    scores, scale = _unscaled(scores)
    product = _made_by(scores, "MatMul")
    query, key = (
        _heads(input_of(product, 0), _HEADS_FIRST),
        _heads(input_of(product, 1), _KEYS_LAST),
    )
    weights = softmax.outputs[0]
    weighted = _only_reader(weights, "MatMul")
    value = _heads(input_of(weighted, 1), _HEADS_FIRST)
    back = _only_reader(weighted.outputs[0], "Transpose")
    merged = _only_reader(back.outputs[0], "Reshape")
    result = merged.outputs[0]
    _require(weighted.inputs[0] is weights and value.scale == 1)
    _require(query.count == key.count == value.count and rank_of(result) == 3)
    _require(tuple(back.attributes.get_ints("perm", ())) == _HEADS_FIRST)
    _require(query.tokens.dtype == ir.DataType.FLOAT and not result.is_graph_output())
    _require(_same_rows(query.tokens, result))
    nodes = _full_mask(mask, query.tokens, key.tokens) if mask else []
    inputs = [query.tokens, key.tokens, value.tokens]
    inputs_and_mask = [*inputs, None, None, nodes[-1].outputs[0]] if nodes else inputs
    settings = {"num_heads": query.count, "scale": scale * query.scale * key.scale}
    fused = ir.node("MultiHeadAttention", inputs_and_mask, settings, domain=DOMAIN)
    fused.name = f"{softmax.name}/MultiHeadAttention"
    # No other tool can infer these through an op of ONNX Runtime's own.
    fused.outputs[0].type, fused.outputs[0].shape = query.tokens.type, result.shape
    graph.insert_after(merged, [*nodes, fused])
    ir.convenience.replace_all_uses_with(result, fused.outputs[0])


def _keep_norms_apart(graph: ir.Graph) -> None:
    """ONNX Runtime 1.32 joins an Add and a layer norm into a kernel that is slower than the two.

    It leaves a Sum alone.
    """
    for node in graph:
        residual = node.op_type == "Add" and all(constant_of(v) is None for v in node.inputs)
        if residual and any(n.op_type == "LayerNormalization" for n in node.outputs[0].consumers()):
            node.op_type = "Sum"


def _unmasked(scores: ir.Value) -> tuple[ir.Value, ir.Value | None]:
    node = scores.producer()
    if not node or node.op_type != "Add":
        return scores, None
    for side in (0, 1):
        producer = _unscaled(input_of(node, side))[0].producer()
        if producer and producer.op_type == "MatMul":
            return input_of(node, side), input_of(node, 1 - side)
    raise DeclinedError


def _unscaled(value: ir.Value) -> tuple[ir.Value, float]:
    """What was multiplied or divided by single numbers to give this, and by how much."""
    node = value.producer()
    for side in {"Mul": (1, 0), "Div": (1,)}.get(node.op_type, ()) if node else ():
        assert node
        if (factor := constant_of(node.inputs[side])) is not None and factor.size == 1:
            inner, scale = _unscaled(input_of(node, 1 - side))
            number = float(factor.numpy().item())
            _require(number != 0)
            return inner, scale * number if node.op_type == "Mul" else scale / number
    return value, 1.0


def _heads(value: ir.Value, wanted: tuple[int, ...]) -> Heads:
    order, (value, scale) = [0, 1, 2, 3], _unscaled(value)
    while (node := value.producer()) and node.op_type == "Transpose":
        permutation = node.attributes.get_ints("perm", ())
        _require(len(permutation) == 4)
        order = [permutation[axis] for axis in order]
        value, factor = _unscaled(input_of(node, 0))
        scale *= factor
    split = _made_by(value, "Reshape")
    tokens, factor = _unscaled(input_of(split, 0))
    _require(tuple(order) == wanted and rank_of(tokens) == 3 and _same_rows(tokens, value))
    width, (count, size) = (tokens.shape or [0])[-1], _last_two(input_of(split, 1))
    _require(isinstance(width, int) and max(count, size) > 0)
    assert isinstance(width, int)
    _require(count <= 0 or size <= 0 or count * size == width)
    return Heads(tokens, count if count > 0 else width // size, scale * factor)


def _last_two(shape: ir.Value) -> tuple[int, int]:
    """Of a constant shape, or of one that is joined from parts. What is not known is -1."""
    node = shape.producer()
    sizes: list[int] = []
    for part in node.inputs if node and node.op_type == "Concat" else [shape]:
        sizes += [-1] if (known := constant_of(part)) is None else known.numpy().ravel().tolist()
    _require(len(sizes) > 1)
    return sizes[-2], sizes[-1]


def _full_mask(mask: ir.Value, query: ir.Value, key: ir.Value) -> list[ir.Node]:
    """The fused op broadcasts a mask over batch and heads, but not over tokens."""

    def ints(*values: int) -> ir.Node:
        return ir.node("Constant", [], {"value": ir.tensor(np.array(values, np.int64))})

    nodes = [ones := ints(1, 1), one := ints(1)]
    lengths = []
    for tokens in (query, key):
        nodes.append(shape := ir.node("Shape", [tokens]))
        nodes.append(length := ir.node("Gather", [shape.outputs[0], one.outputs[0]]))
        lengths.append(length.outputs[0])
    nodes.append(sizes := ir.node("Concat", [ones.outputs[0], *lengths], {"axis": 0}))
    return [*nodes, ir.node("Expand", [mask, sizes.outputs[0]])]


def _same_rows(one: ir.Value, other: ir.Value) -> bool:
    """Whether batch and length agree, as far as they are known. The gate checks the rest."""
    pairs = zip(list(one.shape or ())[:2], list(other.shape or ())[:2], strict=False)
    return all(a == b for a, b in pairs if isinstance(a, int) and isinstance(b, int))


def rank_of(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else value.shape.rank()


def input_of(node: ir.Node, index: int) -> ir.Value:
    value = node.inputs[index]
    assert value
    return value


def _made_by(value: ir.Value, op_type: str) -> ir.Node:
    if (node := value.producer()) and node.op_type == op_type:
        return node
    raise DeclinedError


def _only_reader(value: ir.Value, op_type: str) -> ir.Node:
    readers = [node for node in value.consumers() if node.op_type != "Shape"]
    _require(not value.is_graph_output() and [node.op_type for node in readers] == [op_type])
    return readers[0]


def _require(condition: bool) -> None:
    if not condition:
        raise DeclinedError
