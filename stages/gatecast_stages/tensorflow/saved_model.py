"""Reads, describes and writes the `saved_model.pb` of a SavedModel."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework.meta_graph import strip_graph_default_valued_attrs

from gatecast_stages.artifact import Description, Port, Session, Signature, TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.graph import Kind
from gatecast_stages.sources.signature import choose_signature
from gatecast_stages.tensorflow.flat_graph import FlatGraph, NodeDef, nodes_behind, spec_of

FILENAME = "saved_model.pb"
DEFAULT_SIGNATURE = "serving_default"
INIT_OP = "__saved_model_init_op"

_INTERFACE = "gatecast_interface"
"""A collection that holds what a SavedModel cannot say: which signature, and in what order."""

_KINDS: dict[str, Kind] = {
    "Conv2D": "conv", "Conv3D": "conv", "DepthwiseConv2dNative": "depthwise",
    "MatMul": "matmul", "BatchMatMul": "matmul", "BatchMatMulV2": "matmul",
    "Reshape": "reshape", "Squeeze": "reshape", "ExpandDims": "reshape", "Transpose": "transpose",
    "Pad": "pad", "PadV2": "pad", "MirrorPad": "pad", "Relu": "relu", "Relu6": "relu",
    "Sigmoid": "sigmoid", "Add": "add", "AddV2": "add", "BiasAdd": "add", "Mul": "mul",
    "Mean": "mean", "AvgPool": "pool", "MaxPool": "pool", "ConcatV2": "concat",
}  # fmt: skip
_NO_WORK = ("Const", "Placeholder", "Identity", "IdentityN", "NoOp", "ReadVariableOp")


@dataclass
class SavedModel:
    """One signature of a SavedModel. A signature is a map, so the order is kept beside it."""

    proto: Any
    key: str
    inputs: list[str]
    outputs: list[str]

    @classmethod
    def read(cls, folder: Path, signature: str | None = None) -> Self:
        proto = saved_model_pb2.SavedModel()
        try:
            proto.ParseFromString((folder / FILENAME).read_bytes())
        except (DecodeError, OSError):
            proto.Clear()
        if not proto.meta_graphs:
            raise InputError(f"{folder.name}/{FILENAME} is cut short, or is not a SavedModel")
        model = cls(proto, "", [], [])
        kept = model.meta_graph.collection_def.get(_INTERFACE)
        noted = json.loads(kept.bytes_list.value[0]) if kept else {}
        fallback = noted.get("key") if noted.get("key") in model.keys else DEFAULT_SIGNATURE
        model.key = choose_signature(folder.name, model.keys, signature, fallback)
        model.inputs = _ordered(model.definition.inputs, noted.get("inputs", []))
        model.outputs = _ordered(model.definition.outputs, noted.get("outputs", []))
        return model

    @classmethod
    def of(cls, flat: FlatGraph) -> Self:
        """Wrap a graph in the layout that TensorFlow 1 and 2, Serving and the C API all load."""
        proto = saved_model_pb2.SavedModel(saved_model_schema_version=1)
        meta_graph = proto.meta_graphs.add(graph_def=flat.graph)
        meta_graph.meta_info_def.tags.append(tf.saved_model.SERVING)
        definition = meta_graph.signature_def[DEFAULT_SIGNATURE]
        definition.method_name = tf.saved_model.PREDICT_METHOD_NAME
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(flat.graph, name="")
        for infos, tensors in (
            (definition.inputs, flat.inputs),
            (definition.outputs, flat.outputs),
        ):
            for name, reference in tensors.items():
                tensor = graph.get_tensor_by_name(reference)
                infos[name].name = reference
                infos[name].dtype = tensor.dtype.as_datatype_enum
                infos[name].tensor_shape.CopyFrom(tensor.shape.as_proto())
        # Older TensorFlow refuses an attribute that it does not know, even at its default.
        strip_graph_default_valued_attrs(meta_graph)
        return cls(proto, DEFAULT_SIGNATURE, list(flat.inputs), list(flat.outputs))

    def write(self, folder: Path) -> None:
        """Write the graph into a folder. Variables and assets that are already there stay."""
        noted = json.dumps({"key": self.key, "inputs": self.inputs, "outputs": self.outputs})
        self.meta_graph.collection_def[_INTERFACE].bytes_list.value[:] = [noted.encode()]
        folder.mkdir(exist_ok=True)
        (folder / "fingerprint.pb").unlink(missing_ok=True)
        (folder / FILENAME).write_bytes(self.proto.SerializeToString(deterministic=True))

    def rename_signature(self, key: str) -> None:
        definitions = self.meta_graph.signature_def
        if key != self.key:
            definitions[key].CopyFrom(definitions[self.key])
            del definitions[self.key]
            self.key = key

    @property
    def meta_graph(self) -> Any:
        graphs = self.proto.meta_graphs
        serving = (g for g in graphs if list(g.meta_info_def.tags) == [tf.saved_model.SERVING])
        return next(serving, graphs[0])

    @property
    def tags(self) -> list[str]:
        return list(self.meta_graph.meta_info_def.tags)

    @property
    def keys(self) -> list[str]:
        return sorted(key for key in self.meta_graph.signature_def if not key.startswith("__"))

    @property
    def definition(self) -> Any:
        return self.meta_graph.signature_def[self.key]

    @property
    def flat(self) -> FlatGraph:
        """The graph as it is stored. Its weights are in it only if it has no variables."""
        return FlatGraph(
            self.meta_graph.graph_def,
            {name: self.definition.inputs[name].name for name in self.inputs},
            {name: self.definition.outputs[name].name for name in self.outputs},
        )

    @property
    def nodes(self) -> list[NodeDef]:
        """The nodes that the signature runs."""
        return nodes_behind(self.meta_graph.graph_def, self.flat.outputs.values())

    @property
    def signature(self) -> Signature:
        return Signature(
            inputs=tuple(_spec(name, self.definition.inputs[name]) for name in self.inputs),
            outputs=tuple(_spec(name, self.definition.outputs[name]) for name in self.outputs),
        )


def describe(path: Path) -> Description:
    model = SavedModel.read(path)
    ops = [node.op for node in model.nodes if node.op not in _NO_WORK]
    kinds = ["quantize" if is_fake_quant(op) else _KINDS.get(op, "other") for op in ops]
    return Description(
        signature=model.signature,
        ops=Counter(ops),
        kinds=Counter(kinds),
        quantized="quantize" in kinds,
        session=Session(
            tags=tuple(model.tags),
            signature=model.key,
            inputs={name: _port(tensor) for name, tensor in model.flat.inputs.items()},
            outputs={name: _port(tensor) for name, tensor in model.flat.outputs.items()},
        ),
    )


def _port(tensor: str) -> Port:
    operation, _, index = tensor.partition(":")
    return Port(operation=operation, index=int(index or 0))


def is_fake_quant(op: str) -> bool:
    return op.startswith(("FakeQuantWithMinMax", "QuantizeAndDequantize"))


def _ordered(names: Iterable[str] | Mapping[str, Any], noted: list[str]) -> list[str]:
    """Order names as noted, or else by name, with `output_10` after `output_9`."""
    if set(noted) == set(names):
        return noted
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(9), name))


def _spec(name: str, info: Any) -> TensorSpec:
    if not info.name:
        raise InputError(f'"{name}" is sparse or ragged. Only dense tensors are supported')
    return spec_of(name, info.dtype, (dim.size for dim in info.tensor_shape.dim))
