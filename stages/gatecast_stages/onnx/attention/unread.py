"""Gather(f(x), token) -> f(Gather(x, token)), where f treats each token by itself.

A classifier reads one token of its last layer, and the exported graph computes them all.
"""

from functools import partial

import onnx_ir as ir

from gatecast_stages.onnx.nodes import number_of, rank_of
from gatecast_stages.onnx.rewriting import rewrite
from gatecast_stages.onnx.tape import Tape

_ELEMENTWISE = ("Add", "Sum", "Sub", "Mul", "Div", "Gelu", "Erf", "Relu", "Sigmoid", "Tanh")
_ENDS = (0, -1)
"""Only these tokens are also right for an input that is broadcast along the tokens."""


def drop(model: ir.Model) -> int:
    """Narrow the ops of which one token is read to that token, and count them."""
    count = 0
    for gather in [node for node in model.graph if node.op_type == "Gather"]:
        data, token = gather.inputs[0], number_of(gather.inputs[1])
        on_tokens = rank_of(data) == 3 and gather.attributes.get_int("axis", 0) in (1, -2)
        if not on_tokens or token not in _ENDS:
            continue
        region = _serving_only(model.graph, gather)
        if any(node.op_type == "MatMul" for node in region):
            _narrow(model, region, int(token))
            count += len(region)
    return count


def _serving_only(graph: ir.Graph, gather: ir.Node) -> dict[ir.Node, tuple[int, ...]]:
    """The ops of which no other token is read, each with its inputs that go token by token."""
    region: dict[ir.Node, tuple[int, ...]] = {gather: (0,)}
    for node in reversed(graph):
        result, places = node.outputs[0], _by_token(node)
        uses = [(use.node, use.idx) for use in result.uses()]
        inside = uses and all(index in region.get(reader, ()) for reader, index in uses)
        alone = len(node.outputs) == 1 and not result.is_graph_output() and rank_of(result) == 3
        if places and inside and alone and all(rank_of(node.inputs[i]) is not None for i in places):
            region[node] = places
    del region[gather]
    return region


def _by_token(node: ir.Node) -> tuple[int, ...]:
    given = tuple(index for index, value in enumerate(node.inputs) if value)
    if node.op_type in _ELEMENTWISE:
        return given
    if node.op_type == "LayerNormalization" and node.attributes.get_int("axis", -1) in (-1, 2):
        return given
    if node.op_type == "MatMul" and rank_of(node.inputs[1]) == 2:
        return (0,)
    plain = set(given) <= {0, 1, 2, 5} and not node.attributes.get_int("unidirectional", 0)
    if node.op_type == "MultiHeadAttention" and plain:  # The query, and the rows of the mask.
        return tuple(index for index in given if index in (0, 5))
    return ()


def _narrow(model: ir.Model, region: dict[ir.Node, tuple[int, ...]], token: int) -> None:
    index = Tape(model).integers(token)
    for node, places in region.items():
        for place in places:
            value = node.inputs[place]
            if value and value.producer() not in region and (rank_of(value) or 0) > 1:
                node.replace_input_with(place, Tape(model, node)("Gather", value, index, axis=-2))
    for node in region:
        batch, _, width = list(node.outputs[0].shape or ())
        node.outputs[0].shape = ir.Shape([batch, 1, width])


run = partial(rewrite, edit=drop)
