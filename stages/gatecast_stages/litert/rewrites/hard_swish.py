"""HARD_SWISH(x) -> x * (RELU6(x + 3) * 1/6). XNNPACK has int8 kernels for these, not for it."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer, Operator
from gatecast_stages.litert.rewrites import apply
from gatecast_stages.options import RewriteOptions
from gatecast_stages.stage import Job, Product


def decompose(model: Flatbuffer, op: Operator, _: dict[int, Operator]) -> list[Operator] | None:
    if model.type_of(op) != "HARD_SWISH" or model.dtype(op.inputs[0]) != "float32":
        return None
    (x,), (y,) = op.inputs, op.outputs
    name, shape = model.name(y), model.shape(y)
    three = model.add_constant(f"{name}/three", np.array([3], np.float32))
    sixth = model.add_constant(f"{name}/sixth", np.array([1 / 6], np.float32))
    clipped, gate = model.add_tensor(f"{name}/clip", shape), model.add_tensor(f"{name}/gate", shape)
    relu6 = schema.AddOptionsT(fusedActivationFunction=schema.ActivationFunctionType.RELU6)
    return [
        model.make_op("ADD", [x, three], [clipped], relu6),
        model.make_op("MUL", [clipped, sixth], [gate], schema.MulOptionsT()),
        model.make_op("MUL", [x, gate], [y], schema.MulOptionsT()),
    ]


def run(job: Job[RewriteOptions]) -> Product:
    return apply(job, [decompose])
