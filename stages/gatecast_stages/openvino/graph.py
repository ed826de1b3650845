"""Presents an OpenVINO model as a `Graph`, and describes it."""

from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path

import numpy as np

from gatecast_stages.artifact import Description, Signature, TensorSpec, Weights, WeightsRole
from gatecast_stages.graph import SIGMOID_RESPONDS_TO, Graph, Kind, Op, Tensor
from gatecast_stages.openvino.layers import kind_of
from gatecast_stages.openvino.model import (
    PRECISION,
    Model,
    Node,
    Output,
    name_of,
    nodes_of,
    read,
    settings_of,
    shape_of,
    type_of,
)
from gatecast_stages.quantization.inventory import Constant, Reader, list_weights
from gatecast_stages.sources.signature import free_dim_name

_KINDS: dict[str, Kind] = {
    "Reshape": "reshape", "Squeeze": "reshape", "Unsqueeze": "reshape", "Transpose": "transpose",
    "Pad": "pad", "Relu": "relu", "Sigmoid": "sigmoid", "HSwish": "hard-swish", "Add": "add",
    "Multiply": "mul", "ReduceMean": "mean", "AvgPool": "pool", "MaxPool": "pool",
    "Concat": "concat", "FakeQuantize": "quantize",
}  # fmt: skip
_RESPONDS_TO = {"Sigmoid": SIGMOID_RESPONDS_TO, "HSigmoid": (-3.0, 3.0)}
_GATES = ("Sigmoid", "HSigmoid", "HardSigmoid")
_OTHER_LAYERS = (
    "GroupConvolutionBackpropData", "LSTMSequence", "LSTMCell", "GRUSequence", "GRUCell",
    "RNNSequence", "RNNCell",
)  # fmt: skip
_DTYPES = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint", "boolean": "bool"}


def graph_of(model: Model, sums: Mapping[str, str]) -> Graph:
    """`sums` names the node that adds each layer's bias. The two nodes are shown as one op."""
    nodes, biases = nodes_of(model), set(sums.values())
    ops, tensors = [], {}
    for name, node in nodes.items():
        if name in biases or (type := node.get_type_name()) == "Result":
            continue
        results = _used(nodes[sums[name]] if name in sums else node)
        for value in results:
            dtype, constant = _dtype(value), type == "Constant"
            tensors[name_of(value)] = Tensor(name_of(value), dtype, shape_of(value), constant)
        if type not in ("Constant", "Parameter"):
            ops.append(_op(node, tuple(map(name_of, results))))
    inputs = tuple(node.friendly_name for node in model.get_parameters())
    outputs = tuple(name_of(node.input_value(0)) for node in model.get_results())
    return Graph(tuple(ops), tensors, inputs, outputs)


def describe(path: Path) -> Description:
    model = read(path)
    graph, settings = graph_of(model, {}), settings_of(model)
    inner = [node for body in _bodies(model) for node in body.get_ordered_ops()]
    more = {
        "settings": settings,
        "quantized": graph.quantized or settings[PRECISION] != "f32",
        "weights": _weights(model.get_ordered_ops(), False) + _weights(inner, True),
        "inner_ops": len(inner),
    }
    return graph.describe(signature_of(model)).model_copy(update=more)


def signature_of(model: Model) -> Signature:
    def spec(port: Output) -> TensorSpec:
        dims = enumerate(shape_of(port) or ())
        shape = tuple(dim or free_dim_name(axis) for axis, dim in dims)
        name = port.any_name if port.names else port.get_node().friendly_name
        return TensorSpec(name=name, dtype=_dtype(port), shape=shape)

    return Signature(inputs=tuple(map(spec, model.inputs)), outputs=tuple(map(spec, model.outputs)))


def _is_scale(node: Node) -> bool:
    return bool(node.get_type_name() == "Multiply" and kind_of(node))


def _used(node: Node) -> list[Output]:
    """Leaves out the further results that nothing reads, such as a pool's indices."""
    return [value for value in node.outputs() if not value.index or value.get_target_inputs()]


def _dtype(value: Output) -> str:
    name = value.get_element_type().get_type_name()
    family = name.rstrip("0123456789")
    return str(_DTYPES.get(family, family) + name[len(family) :])


def _op(node: Node, outputs: tuple[str, ...]) -> Op:
    type, inputs = node.get_type_name(), node.input_values()
    if type == "Pad":  # A pad with two inputs is taken to fill with zeros, or with its own values.
        fills = inputs[3:] and (type_of(inputs[3]) != "Constant" or inputs[3].get_node().data.any())
        inputs = inputs if fills else inputs[:2]
    clamps_at_zero = type == "Clamp" and node.get_attributes()["min"] >= 0
    return Op(
        name=node.friendly_name,
        type=type,
        kind=kind_of(node) or _KINDS.get(type, "other"),
        inputs=tuple(map(name_of, inputs)),
        outputs=outputs,
        non_negative=clamps_at_zero or type in (*_GATES, "Relu", "Softmax"),
        bounded=type in (*_GATES, "Tanh", "Clamp"),
        responds_to=_RESPONDS_TO.get(type),
        folded=_is_scale(node),
    )


def _bodies(model: Model) -> Iterator[Model]:
    for node in model.get_ops():
        type = node.get_type_name()
        if type == "If":
            bodies = [node.get_function(0), node.get_function(1)]
        else:
            bodies = [node.get_function()] if type in ("Loop", "TensorIterator") else []
        for body in bodies:
            yield from (body, *_bodies(body))


def _weights(nodes: list[Node], nested: bool) -> tuple[Weights, ...]:
    constants: dict[Hashable, Constant] = {}
    readers = []
    for node in nodes:
        type, keys = node.get_type_name(), [(node.get_name(), v.index) for v in node.outputs()]
        if type == "Constant":
            shape = tuple(node.shape)
            size = int(np.prod(shape))
            constants[keys[0]] = Constant(keys[0], _dtype(node.output(0)), size, len(shape))
        else:
            is_layer = (kind_of(node) and not _is_scale(node)) or type in _OTHER_LAYERS
            role: WeightsRole = "layer" if is_layer else "table" if type == "Gather" else "other"
            inputs = [(value.get_node().get_name(), value.index) for value in node.input_values()]
            readers.append(Reader(type, inputs, keys, role, nested))
    return list_weights(constants, readers)
