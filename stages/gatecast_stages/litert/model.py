"""Presents a LiteRT model as a `Graph` with a `Signature`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gatecast_stages.artifact import Description, Signature, TensorSpec
from gatecast_stages.graph import SIGMOID_RESPONDS_TO, Graph, Kind, Op, Tensor
from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.inventory import weights_of
from gatecast_stages.litert.refusals import refusals
from gatecast_stages.messages.measurements import Scale, Scales
from gatecast_stages.sources.signature import free_dim_name

_KINDS: dict[str, Kind] = {
    "CONV_2D": "conv", "DEPTHWISE_CONV_2D": "depthwise", "FULLY_CONNECTED": "matmul",
    "BATCH_MATMUL": "matmul", "RESHAPE": "reshape", "SQUEEZE": "reshape", "EXPAND_DIMS": "reshape",
    "TRANSPOSE": "transpose", "PAD": "pad", "PADV2": "pad", "MIRROR_PAD": "pad", "RELU": "relu",
    "LOGISTIC": "sigmoid", "HARD_SWISH": "hard-swish", "ADD": "add", "MUL": "mul", "MEAN": "mean",
    "AVERAGE_POOL_2D": "pool", "MAX_POOL_2D": "pool", "CONCATENATION": "concat",
    "QUANTIZE": "quantize", "DEQUANTIZE": "dequantize",
}  # fmt: skip


def describe(path: Path) -> Description:
    model = Flatbuffer.read(path)
    graph, signature = graph_of(model), signature_of(model)
    if any("int" in spec.dtype for spec in signature.outputs):
        signature = signature.with_output_scales(port_scales(path)["outputs"])
    others = (subgraph for subgraph in model.model.subgraphs if subgraph is not model.subgraph)
    inner = sum(len(subgraph.operators or ()) for subgraph in others)
    stateful = any(tensor.isVariable for tensor in model.tensors)
    more = {"inner_ops": inner, "stateful": stateful, "refusals": refusals(graph)}
    return graph.describe(signature).model_copy(update={**more, "weights": weights_of(model)})


def signature_of(model: Flatbuffer) -> Signature:
    """The inputs and outputs in the subgraph's order, named by the file's signature if any."""
    named = model.signature
    return Signature(
        inputs=_specs(model, model.subgraph.inputs, named.inputs if named else ()),
        outputs=_specs(model, model.subgraph.outputs, named.outputs if named else ()),
    )


def graph_of(model: Flatbuffer) -> Graph:
    tensors = (
        Tensor(model.name(i), model.dtype(i), model.shape(i), model.is_constant(i))
        for i in range(len(model.tensors))
    )
    return Graph(
        ops=tuple(_op(model, op) for op in model.ops),
        tensors={tensor.name: tensor for tensor in tensors},
        inputs=tuple(map(model.name, model.subgraph.inputs)),
        outputs=tuple(map(model.name, model.subgraph.outputs)),
    )


def op_name(model: Flatbuffer, op: Operator) -> str:
    """Name an op by its first output, since LiteRT's ops have no names."""
    return model.name(op.outputs[0]) if op.outputs else model.type_of(op)


def _specs(model: Flatbuffer, indices: Sequence[int], entries: Any) -> tuple[TensorSpec, ...]:
    names = {entry.tensorIndex: entry.name.decode() for entry in entries or ()}
    return tuple(
        TensorSpec(
            name=names.get(index, model.name(index)),
            dtype=model.dtype(index),
            shape=tuple(
                free_dim_name(axis) if dim is None else dim
                for axis, dim in enumerate(model.shape(index))
            ),
        )
        for index in indices
    )


def _op(model: Flatbuffer, op: Operator) -> Op:
    type_name = model.type_of(op)
    return Op(
        name=op_name(model, op),
        type=type_name,
        kind=_KINDS.get(type_name, "other"),
        inputs=tuple(model.name(index) for index in op.inputs or () if index >= 0),
        outputs=tuple(map(model.name, op.outputs or ())),
        non_negative=model.is_non_negative(op),
        responds_to=_responds_to(model, op),
        bounded=model.is_bounded(op),
    )


def _responds_to(model: Flatbuffer, op: Operator) -> tuple[float, float] | None:
    if model.type_of(op) == "LOGISTIC":
        return SIGMOID_RESPONDS_TO
    relu6 = model.type_of(op) == "ADD" and model.is_bounded(op) and model.is_non_negative(op)
    if relu6 and model.is_constant(op.inputs[1]) and model.constant(op.inputs[1]).size == 1:
        shift = model.constant(op.inputs[1]).item()
        return -shift, 6 - shift
    return None


def port_scales(path: Path) -> Scales:
    """What the integers at a quantized model's inputs and outputs stand for."""
    model = Flatbuffer.read(path)

    def scale(index: int) -> Scale | None:
        found = model.tensors[index].quantization
        if not found or found.scale is None or len(found.scale) != 1 or not found.scale[0] > 0:
            return None
        return float(found.scale[0]), 0.0 if found.zeroPoint is None else float(found.zeroPoint[0])

    graph = model.subgraph
    return {"inputs": list(map(scale, graph.inputs)), "outputs": list(map(scale, graph.outputs))}
