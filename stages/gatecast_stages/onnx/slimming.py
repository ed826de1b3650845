"""Runs onnxslim in a time that grows in step with the graph, and tells how far it has come.

onnxslim 0.1.99 searches the whole graph in five places, once for each node. Importing this module
gives it look-ups with the same results, and mends two of its rules for shapes.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from importlib import import_module
from operator import indexOf
from typing import Any

import onnx
import onnx.inliner
from onnxslim import core, utils
from onnxslim.core.shape_inference.base import MultiOpHandler
from onnxslim.core.shape_inference.context import InferenceContext
from onnxslim.core.shape_inference.registry import SHAPE_HANDLERS
from onnxslim.core.shape_inference.utils import is_literal
from onnxslim.third_party import onnx_graphsurgeon as gs
from onnxslim.third_party.onnx_graphsurgeon.util.misc import SynchronizedList

from gatecast_stages.worker.server import report_note

_MAX_ROUNDS = 10
_LONG_GRAPH = 2000
"""From this many nodes, a round takes long enough to be worth a line of progress."""
_SMALL_VALUES = 1000
_SKIPPED = ["FusionGemm", "FusionConvMul", "FusionConvTransposeMul"]
"""The first wraps a transformer's MatMuls in reshapes, which hides them from the runtime's own
fusions. The others take any factor that is as long as the channels to be one for each channel."""


def slim(proto: onnx.ModelProto, size_threshold: int | None = None) -> onnx.ModelProto:
    """Folds and fuses until nothing changes. No constant above `size_threshold` bytes is made."""
    if proto.functions:  # Nothing that follows looks inside one.
        proto = onnx.inliner.inline_local_functions(proto)
    shapes = {value.name: utils.TensorInfo(value).shape for value in proto.graph.output}
    state = _state(proto.graph)
    for number in range(1, _MAX_ROUNDS + 1):
        if (count := len(proto.graph.node)) >= _LONG_GRAPH:
            report_note(f"optimize: round {number}, on {count:,} ops")
        proto = core.shape_infer(core.optimize(proto, _SKIPPED, size_threshold))
        before, state = state, _state(proto.graph)
        if state == before:
            break
    slimmed: onnx.ModelProto = utils.update_outputs_dims(proto, output_dims=shapes)
    return slimmed


def _state(graph: onnx.GraphProto) -> set[int]:
    """Stands for the nodes and for what is known of their shapes."""
    bodies = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    nodes = {hash((node.op_type, *node.input, "", *node.output)) for node in graph.node}
    shapes = {hash(value.SerializeToString()) for value in graph.value_info}
    return nodes.union(shapes, *map(_state, bodies))


def _within_groups(module: str, function: str, key: Callable[[Any], Hashable]) -> None:
    """Makes a function that compares all pairs see only those that could be equal."""
    holder = import_module(f"onnxslim.core.optimization.{module}")
    compare_pairs = getattr(holder, function)

    def grouped(items: list[Any], *more: Any) -> None:
        groups = defaultdict(list)
        for item in items:
            groups[key(item)].append(item)
        for group in groups.values():
            if len(group) > 1:
                compare_pairs(group, *more)

    setattr(holder, function, grouped)


def _tensor_key(tensor: Any) -> Hashable:
    if not isinstance(tensor, gs.Constant):
        return str(tensor.name)
    return tuple(tensor.shape), tensor.values.flat[:_SMALL_VALUES].tobytes()


def _node_key(node: Any) -> Hashable:
    plain = sorted(f"{k}={v}" for k, v in node.attrs.items() if isinstance(v, int | list))
    return *plain, *(_tensor_key(tensor) for tensor in node.inputs if not tensor.is_empty())


def _add_fused(graph: Any, op: str, inputs: Any, outputs: Any, **settings: Any) -> None:
    """The original lists the names of all tensors, which only a new, unnamed one needs."""
    settings = {"domain": "ai.onnx.contrib", **settings}
    if all(isinstance(tensor, gs.Tensor) for tensor in (*inputs, *outputs)):
        graph.nodes.append(gs.Node(op, inputs=list(inputs), outputs=list(outputs), **settings))
    else:
        graph.layer(op=op, inputs=inputs, outputs=outputs, **settings)


def _unlink(links: Any, other: Any) -> None:
    """The original compares each reader of a shared tensor by value."""
    theirs = getattr(other, links.field_name)
    list.pop(theirs, indexOf(map(id, theirs), id(links.parent_obj)))


def _name_dimension(context: Any, node: onnx.NodeProto, out_idx: int = 0, dim: int = 0) -> Any:
    """The original looks for the node's place in the graph each time."""
    if not hasattr(context, "places"):
        context.places = {each.output[0]: n for n, each in enumerate(context.out_mp_.graph.node)}
    place = context.places[node.output[0]]
    return context.new_symbolic_dim(f"{node.op_type}{context.prefix_}_{place}_o{out_idx}_", dim)


def _compare_sizes(node: onnx.NodeProto, context: Any) -> None:
    """The original takes a free size to differ from every number, and folds `batch == 1` away."""

    def equal(pair: Any) -> bool | None:
        numbers = [size for size in pair if is_literal(size)]
        # An exported Expand compares sizes with -1.
        known = len(numbers) == 2 or pair[0] == pair[1] or any(size < 0 for size in numbers)
        return bool(pair[0] == pair[1]) if known else None

    context.compute_on_sympy_data(node, equal)
    found = context.sympy_data_.get(node.output[0])
    if None in (found if isinstance(found, list) else [found]):
        context.sympy_data_.pop(node.output[0], None)


def _resize(node: onnx.NodeProto, context: Any, original: Any = SHAPE_HANDLERS["Resize"]) -> None:
    """The original knows nothing of `axes` or of keeping proportions. ONNX's inference does."""
    settings = {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}
    if "axes" not in settings and settings.get("keep_aspect_ratio_policy") in (None, b"stretch"):
        original.infer_shape(node, context)


SHAPE_HANDLERS["Resize"] = MultiOpHandler("Resize", _resize)
SHAPE_HANDLERS["Equal"] = MultiOpHandler("Equal", _compare_sizes)
_within_groups("weight_tying", "find_and_remove_replaceable_constants", _tensor_key)
_within_groups("subexpression_elimination", "find_and_remove_replaceable_nodes", _node_key)
gs.Graph.GLOBAL_FUNC_MAP["replace_custom_layer"] = _add_fused
SynchronizedList._remove_from_elem = _unlink
InferenceContext.new_symbolic_dim_from_output = _name_dimension
