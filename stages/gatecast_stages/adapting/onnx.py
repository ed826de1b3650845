"""The `adapt` stage for ONNX."""

import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.adapting.decision import TO_NCHW, TO_NHWC, Changes, adapt, normalising
from gatecast_stages.adapting.options import AdaptOptions
from gatecast_stages.artifact import TensorSpec
from gatecast_stages.onnx.model import add_constant, read_for_editing, write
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
    graph, nodes = model.graph, list[ir.Node]()
    old = graph.inputs[place]
    value = new = ir.val(spec.name, old.dtype, spec.shape)

    def append(kind: str, *others: ir.Value, **attributes: tuple[int, ...]) -> ir.Value:
        nodes.append(ir.node(kind, [value, *others], attributes, name=f"{spec.name}/{kind}"))
        return nodes[-1].outputs[0]

    # Transposing comes first: ONNX Runtime is slow to broadcast along a last axis of three.
    if spec.encoding.axes:
        value = append("Transpose", perm=TO_NCHW)
    channel_axis = 1 if spec.encoding.axes else spec.encoding.channel_axis
    for kind, operand in normalising(spec.encoding, channel_axis):
        value = append(kind, add_constant(model, f"{spec.name}/{kind}_operand", operand))
    old.replace_all_uses_with(value)
    graph.inputs[place] = new
    graph.insert_before(graph[0], nodes)
    if [node.op_type for node in nodes] == ["Transpose"]:
        _cancel_transposes(value, new)


def _cancel_transposes(transposed: ir.Value, channels_last: ir.Value) -> None:
    for node in transposed.consumers():
        order = node.attributes.get_ints("perm") if node.op_type == "Transpose" else None
        if tuple(order or ()) == TO_NHWC and not node.outputs[0].is_graph_output():
            node.outputs[0].replace_all_uses_with(channels_last)
