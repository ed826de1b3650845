"""A GraphDef that holds its own weights, and the walks over one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import tensorflow as tf
from tensorflow.python.grappler import tf_optimizer

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.sources.signature import free_dim_name

GraphDef = Any
NodeDef = Any
"""Protobuf's generated classes have no annotations."""

VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


@dataclass(frozen=True)
class FlatGraph:
    graph: GraphDef
    inputs: Mapping[str, str]
    """From each name of the signature, in order, to its tensor."""
    outputs: Mapping[str, str]

    def pruned(self) -> Self:
        """Keep only the inputs, and what the outputs need."""
        needed = ancestors(self.graph, self._ends)
        graph = tf.compat.v1.GraphDef(versions=self.graph.versions)
        graph.node.extend(node for node in self.graph.node if node.name in needed)
        graph.library.function.extend(functions_called(graph.node, self.graph))
        for node in graph.node:
            node.device = ""
            node.attr.pop("_class", None)  # Colocation can name a node that is gone.
        return replace(self, graph=graph)

    def inlined(self) -> Self:
        """Replace each function call by its body. Loops and branches stay whole."""
        if not any(node.op in _CALLS for node in self.graph.node):
            return self
        graph = self.pruned().graph
        for function in graph.library.function:
            function.attr.pop("api_implements", None)  # Grappler leaves these functions alone.
            function.attr.pop("_noinline", None)
        for node in all_nodes(graph):
            node.attr.pop("_lower_using_switch_merge", None)
        meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph)
        meta_graph.collection_def["train_op"].node_list.value.extend(map(node_of, self._ends))
        config = tf.compat.v1.ConfigProto()
        rewrites = config.graph_options.rewrite_options
        rewrites.optimizers.extend(["function", "dependency"])
        rewrites.min_graph_nodes = -1
        rewrites.function_optimization = rewrites.AGGRESSIVE
        return replace(self, graph=tf_optimizer.OptimizeGraph(config, meta_graph)).pruned()

    def with_shapes(self, specs: Sequence[TensorSpec]) -> Self:
        """Set the inputs' placeholders to these shapes."""
        shapes = {node_of(self.inputs[spec.name]): shape_of(spec) for spec in specs}
        flat = self.pruned()
        for node in all_nodes(flat.graph):
            node.attr.pop("_output_shapes", None)
        for node in flat.graph.node:
            if node.name in shapes:
                node.attr["shape"].shape.CopyFrom(shapes[node.name].as_proto())
        return flat

    @property
    def _ends(self) -> list[str]:
        return [*self.inputs.values(), *self.outputs.values()]


def shape_of(spec: TensorSpec) -> Any:
    return tf.TensorShape([dim if isinstance(dim, int) else None for dim in spec.shape])


def spec_of(name: str, dtype: Any, sizes: Iterable[int | None]) -> TensorSpec:
    shape = (free_dim_name(axis) if n is None or n < 0 else n for axis, n in enumerate(sizes))
    return TensorSpec(name=name, dtype=tf.as_dtype(dtype).name, shape=tuple(shape))


def node_of(reference: str) -> str:
    """The node behind `name`, `name:1` or `^name`."""
    return reference.lstrip("^").partition(":")[0]


def ancestors(graph: GraphDef, ends: Iterable[str]) -> set[str]:
    """The names of these nodes, and of all that they depend on."""
    return _reached({node.name: node.input for node in graph.node}, ends)


def descendants(graph: GraphDef, starts: Iterable[str]) -> set[str]:
    """The names of these nodes, and of all that depend on them."""
    readers = defaultdict(list)
    for node in graph.node:
        for reference in node.input:
            readers[node_of(reference)].append(node.name)
    return _reached(readers, starts)


def _reached(edges: Mapping[str, Iterable[str]], starts: Iterable[str]) -> set[str]:
    found: set[str] = set()
    pending = list(starts)
    while pending:
        if (name := node_of(pending.pop())) not in found:
            found.add(name)
            pending += edges.get(name, ())
    return found


def functions_called(nodes: Iterable[NodeDef], graph: GraphDef) -> list[Any]:
    """The functions of the graph's library that these nodes call, however deeply."""
    library = {function.signature.name: function for function in graph.library.function}
    found: dict[str, Any] = {}
    pending = list(nodes) if library else []
    while pending:
        node = pending.pop()
        named = (f.name for value in node.attr.values() for f in (value.func, *value.list.func))
        for name in (node.op, *named):
            if name in library and name not in found:
                found[name] = library[name]
                pending += found[name].node_def
    return [found[name] for name in sorted(found)]


def all_nodes(graph: GraphDef) -> Iterator[NodeDef]:
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def nodes_behind(graph: GraphDef, ends: Iterable[str]) -> list[NodeDef]:
    """Every node that may run for the sake of these, those inside functions included."""
    needed = ancestors(graph, ends)
    nodes = [node for node in graph.node if node.name in needed]
    return [*nodes, *(n for function in functions_called(nodes, graph) for n in function.node_def)]
