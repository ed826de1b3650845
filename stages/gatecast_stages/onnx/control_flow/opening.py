"""Moves the ops of one branch of an `If` out into the graph around it, and back again.

Calibration, rewrites and the search for accuracy then treat them as they treat any other op.
"""

from collections.abc import Sequence

import onnx_ir as ir

from gatecast_stages.onnx.nodes import input_of

_OPENED = "gatecast opened "
"""Starts the note on an `If`, which survives every tool that the model passes through."""


def branch_of(condition: bool) -> str:
    return "then_branch" if condition else "else_branch"


def open_branch(node: ir.Node, branch: str) -> list[ir.Value]:
    """Leaves a branch that only passes its results on, and gives those. Names must be unique.

    Until `close_branches`, the ops run on every call, and may fail on one for the other branch.
    """
    graph, body = node.graph, node.attributes[branch].as_graph()
    assert graph is not None
    results, nodes = list(body.outputs), list(body)
    body.outputs.clear()
    body.remove(nodes)
    for name in list(body.initializers):
        graph.register_initializer(body.initializers.pop(name))
    graph.insert_before(node, nodes)
    for place, result in enumerate(results):
        name = f"{result.name}/{node.name}/{place}"
        output = ir.Value(name=name, type=result.type, shape=result.shape)
        body.append(ir.node("Identity", [result], outputs=[output], name=name))
        body.outputs.append(output)
    node.doc_string = _OPENED + branch
    return results


def dissolve(node: ir.Node, branch: str) -> ir.Value:
    """Puts one branch in the place of its `If`, and gives the condition."""
    graph, condition = node.graph, input_of(node, 0)
    assert graph is not None
    copies = [ir.node("Identity", [result]) for result in open_branch(node, branch)]
    results = [copy.outputs[0] for copy in copies]
    ir.convenience.replace_nodes_and_values(graph, node, [node], copies, node.outputs, results)
    for attribute in node.attributes.values():
        for inner in attribute.as_graph().all_nodes():
            inner.resize_inputs(0)
    return condition


def close_branches(model: ir.Model) -> None:
    """Gives each opened branch the ops and weights that only it needs. The graph must be sorted."""
    graph = model.graph
    for node in [node for node in graph if (node.doc_string or "").startswith(_OPENED)]:
        body = node.attributes[str(node.doc_string).removeprefix(_OPENED)].as_graph()
        inside = set(body.all_nodes())
        for other in list(reversed(graph)):
            if other is not node and _only_serve(other.outputs, inside):
                graph.remove(other)
                body.insert_before(body[0], other)
                inside.update(
                    ir.traversal.RecursiveGraphIterator(body) if _nests(other) else [other]
                )
        for name, value in list(graph.initializers.items()):
            if _only_serve([value], inside):
                body.register_initializer(graph.initializers.pop(name))
        node.doc_string = None


def _nests(node: ir.Node) -> bool:
    return any(setting.type == ir.AttributeType.GRAPH for setting in node.attributes.values())


def _only_serve(values: Sequence[ir.Value], nodes: set[ir.Node]) -> bool:
    readers = {reader for value in values for reader in value.consumers()}
    return bool(readers) and readers <= nodes and not any(v.is_graph_output() for v in values)
