"""Takes a user's ONNX file into the store."""

from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from gatecast_stages.errors import InputError
from gatecast_stages.onnx.model import read, signature_of, write
from gatecast_stages.source_options import LoadOptions
from gatecast_stages.source_signature import with_overrides
from gatecast_stages.stage import Job


def load(job: Job[LoadOptions]) -> None:
    path = Path(job.options.model)
    model = read(path)
    for holder, tensor in list(_external_tensors(model)):
        side_file = _side_file(path, tensor)
        job.reads.add(path.parent.absolute() / tensor.location)
        found = ir.ExternalTensor(
            side_file.name, tensor.offset, tensor.length, tensor.dtype,
            shape=tensor.shape, name=str(tensor.name), base_dir=side_file.parent,
        )  # fmt: skip
        if isinstance(holder, ir.Value):
            holder.const_value = found
        else:
            holder[0].attributes[holder[1]] = ir.AttrTensor(holder[1], ir.tensor(found.numpy()))
    shapes = {
        s.name: s.shape for s in with_overrides(signature_of(model).inputs, job.options.inputs)
    }
    for value in model.graph.inputs:
        if value.name in job.options.inputs:
            value.shape = ir.Shape(shapes[value.name])
    write(model, job.destination)


def _external_tensors(
    model: ir.Model,
) -> Iterator[tuple[ir.Value | tuple[ir.Node, str], ir.ExternalTensor]]:
    """Each with the initializer, or the node and attribute, that holds it."""
    for value in (value for graph in model.graphs() for value in graph.initializers.values()):
        if isinstance(value.const_value, ir.ExternalTensor):
            yield value, value.const_value
    for body in (model.graph, *(function.graph for function in model.functions.values())):
        for node in ir.traversal.RecursiveGraphIterator(body):
            for name, attribute in node.attributes.items():
                if isinstance(attribute.value, ir.ExternalTensor):
                    yield (node, name), attribute.value


def _side_file(model: Path, tensor: ir.ExternalTensor) -> Path:
    """A model must not get any other file of the user's copied into what is published."""
    file = (model.parent / tensor.location).resolve()
    # A hub's cache links both the model and its side file into one folder of blobs.
    linked_alike = file.parent == model.resolve().parent
    if not linked_alike and not file.is_relative_to(model.parent.resolve()):
        raise InputError(
            f"{model.name} keeps its weights in {tensor.location}, which lies outside its folder. "
            "Save it again with the side file beside it"
        )
    if not file.is_file():
        raise InputError(f"{model.name} keeps its weights in {file}, which is missing")
    if (tensor.offset or 0) + tensor.nbytes > file.stat().st_size:
        raise InputError(
            f"{tensor.location}, which holds the weights of {model.name}, is cut short"
        )
    return file
