"""What every TensorFlow source goes through: its ops are vetted, and its inputs settled."""

import re
from collections.abc import Iterable
from pathlib import Path

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from gatecast_stages.artifact import Signature, TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.options.load import InputOverride, LoadOptions
from gatecast_stages.sources.signature import given_shape, with_overrides
from gatecast_stages.stage import Job, Product
from gatecast_stages.tensorflow.flat_graph import FlatGraph, GraphDef, nodes_behind
from gatecast_stages.tensorflow.saved_model import SavedModel

_REACHES_OUTSIDE = re.compile(
    r"PyFunc|^(Read|Write)File|MatchingFiles|^Save|^MergeV2Check|^PrintV2|^Debug(Identity|Nan|Num)"
    r"|Dataset|Reader|Summary(File|Db)Writer|Rpc|^ImmutableConst|^FileSystem|^_?(Host)?(Send|Recv)"
)


def vet(graph: GraphDef, ends: Iterable[str], options: LoadOptions) -> None:
    """Refuse unknown ops, and without trust those that call Python or open files and sockets."""
    name = Path(options.model).name
    functions = {function.signature.name for function in graph.library.function}
    ops = {node.op for node in nodes_behind(graph, ends) if not _prints(node)} - functions
    if unknown := sorted(op for op in ops if op_def_registry.get(op) is None):
        raise InputError(
            f"{name} uses {', '.join(unknown)}, which TensorFlow {tf.__version__} does not have"
        )
    if not options.trust and (outside := sorted(filter(_REACHES_OUTSIDE.search, ops))):
        raise InputError(
            f"{name} holds {', '.join(outside)}, which can run code or touch files. "
            "If you trust this model, add `trust: true`"
        )


def settled_inputs(model: SavedModel, options: LoadOptions) -> tuple[TensorSpec, ...]:
    """The model's inputs, with the shapes that the config gives."""
    specs = []
    for spec in model.signature.inputs:
        if spec.dtype == "string":
            raise InputError(f'the input "{spec.name}" is a string. Only numbers are supported')
        if model.definition.inputs[spec.name].tensor_shape.unknown_rank:
            with_overrides(model.signature.inputs, dict.fromkeys(options.inputs, InputOverride()))
            spec = spec.model_copy(update={"shape": given_shape(spec.name, options.inputs)})
        specs.append(spec)
    return with_overrides(specs, options.inputs)


def store(job: Job[LoadOptions], flat: FlatGraph, warnings: Iterable[str] = ()) -> Product:
    vet(flat.graph, flat.outputs.values(), job.options)
    model = SavedModel.of(flat)
    inputs = settled_inputs(model, job.options)
    if job.options.inputs:
        model = SavedModel.of(flat.with_shapes(inputs))
    model.write(job.destination)
    signature = Signature(inputs=inputs, outputs=model.signature.outputs)
    return Product(signature=signature, warnings=tuple(warnings))


def _prints(node: GraphDef) -> bool:
    stream = node.attr.get("output_stream") if node.op == "PrintV2" else None
    return bool(node.op == "PrintV2" and not (stream and stream.s.startswith(b"file:")))
