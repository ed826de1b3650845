"""Cuts a LiteRT model into models of one op each, which can be timed alone."""

import copy
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass

import flatbuffers  # type: ignore[import-untyped, unused-ignore]
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.interface import subgraph_fields
from gatecast_stages.litert.model import op_name
from gatecast_stages.runner import Array

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")


@dataclass(frozen=True)
class Slice:
    index: int
    name: str
    type: str
    content: bytes
    inputs: list[Array]


def slices(
    model: Flatbuffer, value_of: Callable[[int], Array], delegated: Container[int]
) -> Iterator[Slice]:
    """Make a model of each op. One that the runtime merges into the next goes with it: one that
    only unpacks weights, and padding before a convolution."""
    merged: dict[int, Operator] = {}
    readers = defaultdict(list)
    for index, op in enumerate(model.ops):
        for tensor in op.inputs or ():
            readers[tensor].append(index in delegated and model.type_of(op) in _CONVOLUTIONS)
    for index, op in enumerate(model.ops):
        ops, type = [*_merged_into(op, merged), op], model.type_of(op)
        reads = dict.fromkeys(tensor for one in ops for tensor in one.inputs or () if tensor >= 0)
        varying = [t for t in reads if not (model.is_constant(t) or t in merged)]
        unpacks = type in ("DEQUANTIZE", "DENSIFY") and not varying
        if unpacks or (type == "PAD" and index in delegated and readers[op.outputs[0]] == [True]):
            merged |= dict.fromkeys(op.outputs, op)
            continue
        try:
            inputs = [value_of(tensor) for tensor in varying]
        except ValueError:  # Resources and variants have no value to copy.
            continue
        content = _model_of(model, ops, dict(zip(varying, inputs, strict=True)))
        yield Slice(index, op_name(model, op), type, content, inputs)


def _merged_into(op: Operator, merged: dict[int, Operator]) -> Iterator[Operator]:
    for tensor in dict.fromkeys(op.inputs or ()):
        if tensor in merged:
            yield from _merged_into(merged[tensor], merged)
            yield merged[tensor]


def _model_of(model: Flatbuffer, ops: Sequence[Operator], inputs: dict[int, Array]) -> bytes:
    roles = ("inputs", "outputs", "intermediates")
    used = {t for op in ops for role in roles for t in getattr(op, role) or ()} - {-1}
    new = {old: index for index, old in enumerate(sorted(used))} | {-1: -1}
    main = schema.SubGraphT(
        tensors=[model.tensors[old] for old in sorted(used)],
        inputs=[new[tensor] for tensor in inputs],
        outputs=[new[tensor] for tensor in ops[-1].outputs or ()],
        operators=[copy.copy(op) for op in ops],
    )
    for op in main.operators:
        for role in roles:
            setattr(op, role, [new[tensor] for tensor in getattr(op, role) or ()])
    bodies = model.model.subgraphs[1:] if any(subgraph_fields(ops[-1:])) else []
    subgraphs, buffers = [main, *map(copy.copy, bodies)], [schema.BufferT()]
    for subgraph in subgraphs:
        subgraph.tensors = [copy.copy(tensor) for tensor in subgraph.tensors]
        for tensor in subgraph.tensors:
            data, tensor.buffer = model.model.buffers[tensor.buffer].data, 0
            if data is not None and len(data):
                tensor.buffer = len(buffers)
                buffers.append(schema.BufferT(np.frombuffer(data, np.uint8)))
    for old, value in inputs.items():
        main.tensors[new[old]].shape = list(value.shape)
    builder = flatbuffers.Builder(4096 + sum(len(buffer.data) for buffer in buffers[1:]))
    piece = schema.ModelT(3, model.model.operatorCodes, subgraphs, buffers=buffers)
    builder.Finish(piece.Pack(builder), b"TFL3")
    return bytes(builder.Output())
