"""The `adapt` stage for LiteRT."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.adapting.decision import TO_NCHW, Changes, adapt, normalising
from gatecast_stages.artifact import TensorSpec
from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.litert.rewrites import rewrite
from gatecast_stages.litert.rewrites.reshapes import merge_transposes
from gatecast_stages.options.adapt import AdaptOptions
from gatecast_stages.stage import Job, Product

_OPTIONS = {"Add": schema.AddOptionsT, "Mul": schema.MulOptionsT}


def run(job: Job[AdaptOptions]) -> Product:
    def edit(changes: Changes) -> None:
        model = Flatbuffer.read(job.model.path)
        for place, spec in changes.items():
            _replace_input(model, place, spec)
        # LiteRT computes channels-last, so a converted model starts with the opposite transpose.
        rewrite(model, [merge_transposes])
        model.prune()
        model.write(job.destination)

    return adapt(job, edit)


def _replace_input(model: Flatbuffer, place: int, spec: TensorSpec) -> None:
    assert spec.encoding
    old, axes = model.subgraph.inputs[place], spec.encoding.axes
    shape = [model.shape(old)[axis] for axis in axes or range(4)]
    steps = [
        (kind.upper(), operand, _OPTIONS[kind]())
        for kind, operand in normalising(spec.encoding, spec.encoding.channel_axis)
    ]
    if axes:
        steps.append(("TRANSPOSE", np.array(TO_NCHW, np.int32), schema.TransposeOptionsT()))
    if not steps:
        return
    tensors = [model.add_tensor(f"{spec.name}/{kind}", shape, spec.dtype) for kind, *_ in steps]
    new, former = model.tensors[tensors[0]], model.tensors[old]
    new.name, former.name = former.name, new.name
    for tensor in tensors:
        model.tensors[tensor].quantization = former.quantization
    model.ops[:0] = [
        model.make_op(kind, [source, model.add_constant(kind.lower(), operand)], [result], options)
        for (kind, operand, options), source, result in zip(
            steps, tensors, [*tensors[1:], old], strict=True
        )
    ]
    model.subgraph.inputs[place] = tensors[0]
    for entry in model.signature.inputs if model.signature else ():
        if entry.tensorIndex == old:
            entry.tensorIndex = tensors[0]
