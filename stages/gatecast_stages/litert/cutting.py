"""Cuts a LiteRT model at the tensors that the config names, and fixes inputs to their values."""

from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.litert.model import graph_of, signature_of
from gatecast_stages.litert.variables import drop_unread_variables
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.sources.cuts import fixed_value, plan_cut


def cut(model: Flatbuffer, options: LoadOptions) -> Flatbuffer:
    """Gives the model itself where it stays whole. Its ends go by the signature's names."""
    if not (options.inputs or options.outputs):
        return model
    part, signature = model.copy(), signature_of(model)
    graph = part.subgraph
    ends = zip(
        (*graph.inputs, *graph.outputs), (*signature.inputs, *signature.outputs), strict=True
    )
    for index, spec in ends:
        part.tensors[index].name = spec.name.encode()
    part = Flatbuffer(part.model)  # Which renames an inner tensor that now has an end's name.
    if not (asked := plan_cut(graph_of(part), options)):
        return model
    indices = {part.name(index): index for index in range(len(part.tensors))}
    for name in (*asked.inputs, *asked.fixed):
        index = indices[name]
        for op in (op for op in part.ops if index in (op.outputs or ())):
            spare = part.add_tensor(f"{name}/cut", part.shape(index), part.dtype(index))
            part.tensors[spare].quantization = part.tensors[index].quantization
            op.outputs = [spare if output == index else output for output in op.outputs]
        if name in asked.fixed:
            array = fixed_value(name, options.inputs[name], part.dtype(index), part.shape(index))
            part.set_shape(index, array.shape)
            part.set_constant(index, array)
    for role, names in (("inputs", asked.inputs), ("outputs", asked.outputs)):
        setattr(graph, role, [indices[name] for name in names])
        if part.signature:
            setattr(
                part.signature, role, [schema.TensorMapT(n.encode(), indices[n]) for n in names]
            )
    # The metadata for MediaPipe's tasks, and the files that it names, describe the old ends.
    entries = part.model.metadata or ()
    part.model.metadata = [entry for entry in entries if entry.name != b"TFLITE_METADATA"]
    part.prune()
    drop_unread_variables(part)
    return part
