"""The `adapt` stage for ONNX."""

import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.adapting.decision import TO_NCHW, TO_NHWC, Changes, adapt, normalising
from gatecast_stages.artifact import TensorSpec
from gatecast_stages.onnx.model import read_for_editing, write
from gatecast_stages.onnx.tape import Tape
from gatecast_stages.options.adapt import AdaptOptions
from gatecast_stages.stage import Job, Product


def run(job: Job[AdaptOptions]) -> Product:
    def edit(changes: Changes) -> None:
        model = read_for_editing(job.model.path)
        for place, spec in changes.items():
            _replace_input(model, place, spec)
        passes.RemoveUnusedNodesPass()(model)
        passes.NameFixPass()(model)
        write(model, job.destination)

    return adapt(job, edit)


def _replace_input(model: ir.Model, place: int, spec: TensorSpec) -> None:
    assert spec.encoding
    graph, op = model.graph, Tape(model, model.graph[0], spec.name)
    old, axes = graph.inputs[place], spec.encoding.axes
    new = ir.val(spec.name, old.dtype, spec.shape)
    # Transposing comes first: ONNX Runtime is slow to broadcast along a last axis of three.
    value = op("Transpose", new, perm=TO_NCHW) if axes else new
    steps = normalising(spec.encoding, 1 if axes else spec.encoding.channel_axis)
    for kind, operand in steps:
        value = op(kind, value, operand)
    old.replace_all_uses_with(value)
    graph.inputs[place] = new
    if axes and not steps:
        _cancel_transposes(value, new)


def _cancel_transposes(transposed: ir.Value, channels_last: ir.Value) -> None:
    for node in transposed.consumers():
        order = node.attributes.get_ints("perm") if node.op_type == "Transpose" else None
        if tuple(order or ()) == TO_NHWC and not node.outputs[0].is_graph_output():
            node.outputs[0].replace_all_uses_with(channels_last)
