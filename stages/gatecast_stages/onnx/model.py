"""Reads and writes ONNX files, and presents one as a `Graph`."""

import math
from itertools import count
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx_ir.passes import common as passes

from gatecast_stages.artifact import Description, Signature, TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.graph import SIGMOID_RESPONDS_TO, Graph, Kind, Op, Tensor
from gatecast_stages.messages.measurements import Scale, Scales
from gatecast_stages.onnx.inventory import weights_of
from gatecast_stages.onnx.nodes import constant_of, number_of, optional_input
from gatecast_stages.sources.signature import free_dim_name

MAX_INLINE_BYTES = 1_900_000_000
"""Protobuf cannot hold 2 GiB. Past this, weights go to a side file."""
_MIN_SIDE_BYTES = 1024
"""Shape inference reads small tensors, such as a Split's sizes, and cannot from a side file."""
_FREE_WEIGHTS_IR_VERSION = 4
"""Before it, each weight had to be an input too."""

_KINDS: dict[str, Kind] = {
    "Conv": "conv", "ConvInteger": "conv", "QLinearConv": "conv",
    "Gemm": "matmul", "MatMul": "matmul", "MatMulInteger": "matmul", "MatMulNBits": "matmul",
    "QLinearMatMul": "matmul",
    "Reshape": "reshape", "Flatten": "reshape", "Squeeze": "reshape", "Unsqueeze": "reshape",
    "Identity": "reshape", "Transpose": "transpose", "Pad": "pad", "Relu": "relu",
    "Sigmoid": "sigmoid", "HardSwish": "hard-swish", "Add": "add", "Mul": "mul",
    "ReduceMean": "mean", "GlobalAveragePool": "pool", "AveragePool": "pool", "MaxPool": "pool",
    "Concat": "concat", "QuantizeLinear": "quantize", "DynamicQuantizeLinear": "quantize",
    "DequantizeLinear": "dequantize",
}  # fmt: skip


def read(path: Path) -> ir.Model:
    return model_of(read_proto(path), path)


def read_proto(path: Path) -> onnx.ModelProto:
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise InputError(f"{path.name} is cut short, or is not an ONNX model") from None
    if not proto.graph.output:
        raise InputError(f"{path.name} holds no ONNX graph")
    return proto


def model_of(proto: onnx.ModelProto, path: Path) -> ir.Model:
    """`path` is the file that it was read from, beside which its weights may lie."""
    model = ir.from_proto(proto)
    if model.ir_version < _FREE_WEIGHTS_IR_VERSION:
        model.ir_version = _FREE_WEIGHTS_IR_VERSION
        passes.RemoveInitializersFromInputsPass()(model)
    ir.external_data.set_base_dir(model.graph, path.parent)
    return model


def read_for_editing(path: Path) -> ir.Model:
    """Read a model, with unique names, constants as initializers, and all inferable shapes."""
    model = read(path)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.RemoveInitializersFromInputsPass()(model)
    passes.TopologicalSortPass()(model)
    for node in filter(renames_a_weight, model.graph):
        ir.convenience.replace_all_uses_with(node.outputs, node.inputs)  # type: ignore[arg-type]
        model.graph.remove(node, safe=True)
    fix_names(model)
    infer_shapes(model)
    return model


def infer_shapes(model: ir.Model) -> None:
    """Fills in the types and shapes that can be inferred, and passes over the rest."""
    passes.ShapeInferencePass(check_type=False, strict_mode=False)(model)


def fix_names(model: ir.Model) -> None:
    """Give each op and tensor a name of its own. onnx-ir lets two branches use the same one."""
    passes.NameFixPass()(model)
    if not any(True for _ in model.graph.subgraphs()):
        return
    graphs = list(model.graphs())
    nodes = [node for graph in graphs for node in graph]
    values = [v for g in graphs for v in (*g.inputs, *g.initializers.values(), *_results(g))]
    for named in (nodes, dict.fromkeys(value for value in values if value.name)):
        known, taken = {one.name for one in named}, set[str | None]()
        for one in named:
            if one.name in taken:
                fresh = (f"{one.name}_{number}" for number in count(len(taken)))
                one.name = next(name for name in fresh if name not in known)
                known.add(one.name)
            taken.add(one.name)


def _results(graph: ir.Graph) -> list[ir.Value]:
    return [value for node in graph for value in node.outputs]


def renames_a_weight(node: ir.Node) -> bool:
    """Whether a node is an Identity of a weight, as PyTorch's tracing gives equal weights."""
    source = node.inputs[0] if node.op_type == "Identity" else None
    return bool(source and source.is_initializer()) and not node.outputs[0].is_graph_output()


def write(model: ir.Model, path: Path) -> None:
    if is_large(model):
        ir.save(
            model, path, external_data=f"{path.name}.data",
            size_threshold_bytes=_MIN_SIDE_BYTES, convert_attributes=True,
        )  # fmt: skip
    else:
        ir.save(ir.external_data.load_to_model(model), path)


def is_large(model: ir.Model) -> bool:
    return weight_bytes(model) > MAX_INLINE_BYTES


def weight_bytes(model: ir.Model) -> int:
    """The size of all weights, with those in Constant nodes and in loops and branches."""
    weights = [value.const_value for g in model.graphs() for value in g.initializers.values()]
    constants = (node for node in model.graph.all_nodes() if node.op_type == "Constant")
    weights += (node.attributes.get_tensor("value") for node in constants)
    return sum(weight.nbytes for weight in weights if weight is not None)


def add_constant(model: ir.Model, name: str, array: NDArray[Any]) -> ir.Value:
    while name in model.graph.initializers:
        name += "_"
    # `ir.tensor` first checks for several protocols, which takes longer than all the rest.
    value = ir.val(name, const_value=ir.Tensor(array, name=name))
    model.graph.register_initializer(value)
    return value


def describe(path: Path) -> Description:
    model = read(path)
    graph, signature = graph_of(model), signature_of(model)
    if any("int" in spec.dtype for spec in signature.outputs):
        signature = signature.with_output_scales(port_scales(path)["outputs"])
    inner = sum(node.op_type != "Constant" for body in model.graph.subgraphs() for node in body)
    more = {"inner_ops": inner, "weights": weights_of(model)}
    return graph.describe(signature).model_copy(update=more)


def signature_of(model: ir.Model) -> Signature:
    inputs = (value for value in model.graph.inputs if not value.is_initializer())
    return Signature(
        inputs=tuple(map(_spec, inputs)), outputs=tuple(map(_spec, model.graph.outputs))
    )


def graph_of(model: ir.Model) -> Graph:
    graph = model.graph
    values = (*graph.inputs, *graph.initializers.values(), *_results(graph))
    return Graph(
        ops=tuple(_op(node) for node in graph if node.op_type != "Constant"),
        tensors={value.name: _tensor(value) for value in values if value.name},
        inputs=tuple(str(value.name) for value in graph.inputs if not value.is_initializer()),
        outputs=tuple(str(value.name) for value in graph.outputs),
    )


def _dtype(value: ir.Value) -> str:
    return value.dtype.numpy().name if value.dtype else "unknown"


def _spec(value: ir.Value) -> TensorSpec:
    if not isinstance(value.type, ir.TensorType):
        raise InputError(f'"{value.name}" is a sequence or a map. Only tensors are supported')
    shape = (
        dim
        if isinstance(dim, int) and dim > 0
        else getattr(dim, "value", "") or free_dim_name(axis)
        for axis, dim in enumerate(value.shape or ())
    )
    return TensorSpec(name=str(value.name), dtype=_dtype(value), shape=tuple(shape))


def _tensor(value: ir.Value) -> Tensor:
    shape = value.shape
    dims = None if shape is None else tuple(d if isinstance(d, int) else None for d in shape)
    return Tensor(str(value.name), _dtype(value), dims, constant_of(value) is not None)


def _op(node: ir.Node) -> Op:
    kind = _KINDS.get(node.op_type, "other")
    if kind == "conv" and node.attributes.get_int("group", 1) > 1:
        weights = node.inputs[1]
        if weights and weights.shape and weights.shape[1] == 1:
            kind = "depthwise"
    floor = constant_of(node.inputs[1]) if node.op_type == "Clip" and node.inputs[1:] else None
    return Op(
        responds_to=_responds_to(node),
        bounded=node.op_type in ("Sigmoid", "HardSigmoid", "Tanh", "Clip"),
        name=node.name or "",
        type=node.op_type,
        kind=kind,
        inputs=tuple(
            value.name for value in (*node.inputs, *_captured(node)) if value and value.name
        ),
        outputs=tuple(value.name for value in node.outputs if value.name),
        non_negative=node.op_type in ("Relu", "Sigmoid", "HardSigmoid", "Softmax")
        or (floor is not None and floor.numpy().item() >= 0),
    )


def _captured(node: ir.Node) -> list[ir.Value]:
    """What the bodies of a loop or a branch read from the graph around it."""
    bodies = (a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH)
    read = (value for body in bodies for inner in body.all_nodes() for value in inner.inputs)
    return [value for value in dict.fromkeys(read) if value and value.graph is node.graph]


def _responds_to(node: ir.Node) -> tuple[float, float] | None:
    if node.op_type == "Sigmoid":
        return SIGMOID_RESPONDS_TO
    readers = node.outputs[0].consumers() if node.op_type == "Add" else ()
    if len(readers) == 1 and readers[0].op_type == "Clip" and not node.outputs[0].is_graph_output():
        tensors = [constant_of(value) for value in (node.inputs[1], *readers[0].inputs[1:])]
        scalars = [t.numpy().item() for t in tensors if t is not None and t.size == 1]
        if len(scalars) == 3 and scalars[1] == 0:
            return -scalars[0], scalars[2] - scalars[0]
    return None


def port_scales(path: Path) -> Scales:
    """What the integers at a quantized model's inputs and outputs stand for."""
    graph = read(path).graph
    known: dict[object, Scale] = {}
    for node in graph:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            step, zero = number_of(node.inputs[1]), number_of(optional_input(node, 2), absent=0)
            if step > 0 and not math.isnan(zero):
                ends = node.outputs if node.op_type == "QuantizeLinear" else node.inputs
                known[ends[0]] = step, zero
        elif node.op_type == "Identity" and node.inputs[0] in known:
            known[node.outputs[0]] = known[node.inputs[0]]
    inputs = [value for value in graph.inputs if not value.is_initializer()]
    return {"inputs": list(map(known.get, inputs)), "outputs": list(map(known.get, graph.outputs))}
