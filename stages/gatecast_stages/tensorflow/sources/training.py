"""Takes training out of a GraphDef. TensorFlow often cannot import one before this is done."""

import re
from collections.abc import Container, Iterable

import tensorflow as tf

from gatecast_stages.tensorflow.flat_graph import GraphDef, NodeDef, descendants, node_of

_UPDATES = re.compile(r"^(Resource)?(Sparse)?Apply|^Assign")
_BOOKKEEPING = re.compile(r"^(Save|Restore)|Summary|Grad(V\d)?$|BackpropFilter$")
_GRADIENTS = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")
_FLAGS = (
    (tf.bool, re.compile(r"train|learning_phase", re.IGNORECASE), False),
    (tf.float32, re.compile(r"keep_?prob", re.IGNORECASE), 1.0),
)


def training_nodes(graph: GraphDef) -> set[str]:
    """The names of the gradients, optimizers, savers and summaries."""
    return {
        node.name
        for node in graph.node
        if _UPDATES.search(node.op) or _BOOKKEEPING.search(node.op) or _GRADIENTS.search(node.name)
    }


def fix_flags(graph: GraphDef, keep: Container[str]) -> dict[str, object]:
    """Set training flags for inference, and other inputs with a default to that default.

    An input that is named in `keep` stays one.
    """
    fixed: dict[str, object] = {}
    for node in graph.node:
        if node.op not in ("Placeholder", "PlaceholderWithDefault"):
            continue
        dtype, scalar = node.attr["dtype"].type, not node.attr["shape"].shape.dim
        value = next((v for t, name, v in _FLAGS if t == dtype and name.search(node.name)), None)
        if node.name in keep:
            node.op = "Placeholder"
            del node.input[:]
        elif scalar and value is not None:
            _become(node, "Const", [], "dtype", dtype)
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, dtype))
            fixed[node.name] = value
        elif node.op == "PlaceholderWithDefault":
            _become(node, "Identity", node.input, "T", dtype)
    return fixed


def take_fixed_branches(graph: GraphDef) -> None:
    """Wherever a condition is a constant, keep only the branch that it takes."""
    nodes = {node.name: node for node in graph.node}
    dead: set[str] = set()
    taken: dict[str, str] = {}
    for node in graph.node:
        switch = node.op in ("Switch", "RefSwitch")
        if not switch and node.op not in ("If", "StatelessIf"):
            continue
        if (truth := _truth(node.input[switch], nodes)) is None:
            continue
        if switch:
            dead.add(f"{node.name}:{int(not truth)}")
            taken[f"{node.name}:{int(truth)}"] = node.name
        else:
            _call_branch(node, "then_branch" if truth else "else_branch")
    gone, decided = _dead_nodes(graph, dead), set(taken.values())
    for node in graph.node:
        live = [ref for ref in node.input if node_of(ref) not in gone and _port(ref) not in dead]
        if node.name in decided:
            _become(node, "Identity", [node.input[0]], "T", node.attr["T"].type)
        elif node.op in ("Merge", "RefMerge") and len(live) == 1 < len(node.input):
            _become(node, "Identity", live, "T", node.attr["T"].type)
        node.input[:] = [taken.get(_port(ref), ref) for ref in node.input]
    for index in reversed(range(len(graph.node))):
        if graph.node[index].name in gone:
            del graph.node[index]


def drop_updates(graph: GraphDef) -> None:
    """Stop waiting for moving averages to be updated. In a frozen graph they are constants."""
    updates = [node.name for node in graph.node if _UPDATES.search(node.op)]
    groups = {node.name for node in graph.node if node.op == "NoOp"} & descendants(graph, updates)
    waits = {f"^{name}" for name in (*updates, *groups)}
    for node in graph.node:
        node.input[:] = [reference for reference in node.input if reference not in waits]


def _dead_nodes(graph: GraphDef, ports: set[str]) -> set[str]:
    """The nodes that never run: those with a dead input, and a Merge with no other."""
    gone: set[str] = set()
    count = -1
    while ports and count != len(gone):
        count = len(gone)
        for node in graph.node:
            dead = [node_of(ref) in gone or _port(ref) in ports for ref in node.input]
            if dead and (all(dead) if node.op in ("Merge", "RefMerge") else any(dead)):
                gone.add(node.name)
    return gone


def _truth(reference: str, nodes: dict[str, NodeDef]) -> bool | None:
    """The value of a condition, if it is a constant."""
    for _ in nodes:  # A damaged file could hold a cycle.
        node = nodes.get(node_of(reference))
        if node and node.op == "Const":
            return bool(tf.make_ndarray(node.attr["value"].tensor).all())
        if not node or node.op not in ("Identity", "Squeeze", "Switch") or not node.input:
            break
        reference = node.input[0]
    return None


def _call_branch(node: NodeDef, branch: str) -> None:
    node.op = "StatefulPartitionedCall"
    node.attr["f"].CopyFrom(node.attr[branch])
    del node.input[0]
    for key in set(node.attr) - {"f", "Tin", "Tout"}:
        del node.attr[key]


def _become(node: NodeDef, op: str, inputs: Iterable[str], type_key: str, dtype: int) -> None:
    node.op = op
    node.input[:] = list(inputs)
    node.attr.clear()
    node.attr[type_key].type = dtype


def _port(reference: str) -> str:
    return reference if ":" in reference or reference.startswith("^") else f"{reference}:0"
