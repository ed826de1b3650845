"""Gives a PT2E model its float inputs and outputs back. litert-torch leaves them as integers."""

from gatecast_stages.artifact import Signature
from gatecast_stages.litert.flatbuffer import Flatbuffer


def restore_float_interface(model: Flatbuffer, signature: Signature) -> None:
    for role, specs in (("inputs", signature.inputs), ("outputs", signature.outputs)):
        tensors = list(getattr(model.subgraph, role))
        for position, (inner, spec) in enumerate(zip(tensors, specs, strict=True)):
            if spec.dtype != "float32" or model.dtype(inner) not in ("int8", "uint8", "int16"):
                continue
            outer = tensors[position] = model.add_tensor("float", model.shape(inner))
            model.tensors[outer].name = model.tensors[inner].name
            model.tensors[inner].name += b"_quantized"
            getattr(model.signature, role)[position].tensorIndex = outer
            if role == "inputs":
                model.ops.insert(0, model.make_op("QUANTIZE", [outer], [inner]))
            else:
                model.ops.append(model.make_op("DEQUANTIZE", [inner], [outer]))
        setattr(model.subgraph, role, tensors)
