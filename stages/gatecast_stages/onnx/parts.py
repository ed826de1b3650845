"""Writes a run of an ONNX model's ops as a model of its own, to narrow down a failure."""

from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common as passes

from gatecast_stages.errors import StageError
from gatecast_stages.onnx.model import read_for_editing, write


def write_part(source: str, destination: str, start: int, stop: int) -> list[str]:
    """Keep the ops from `start` up to `stop`, and give the types of all that are left.

    Float tensors from earlier ops become inputs. Sizes and indices are still computed, since
    made-up ones would not fit.
    """
    model = read_for_editing(Path(source))
    graph, nodes = model.graph, list(model.graph)
    later = set(nodes[stop:])

    def leaves(value: ir.Value) -> bool:
        return value.is_graph_output() or any(user in later for user in value.consumers())

    made = (value for node in nodes[start:stop] for value in node.outputs)
    outputs = [value for value in made if leaves(value) and isinstance(value.type, ir.TensorType)]
    graph.outputs.clear()
    graph.outputs.extend(outputs)
    for value in (value for node in nodes[:start] for value in node.outputs):
        if value.dtype == ir.DataType.FLOAT and value.shape is not None:
            given = ir.Value(name=f"{value.name}/given", type=value.type, shape=value.shape)
            value.replace_all_uses_with(given)
            graph.inputs.append(given)
    passes.RemoveUnusedNodesPass()(model)
    for unread in [value for value in graph.inputs if not value.uses()]:
        graph.inputs.remove(unread)
    if not (graph.inputs and graph.outputs):
        raise StageError("these ops take or give no tensor of a known type")
    write(model, Path(destination))
    return [node.op_type for node in graph]
