"""Takes a user's ONNX file into the store."""

import os
from collections.abc import Callable, Mapping, MutableMapping
from pathlib import Path

import onnx_ir as ir

from gatecast_stages.errors import InputError, reason_of
from gatecast_stages.onnx.loading.checking import check_rewrite
from gatecast_stages.onnx.loading.classifiers import plain_outputs
from gatecast_stages.onnx.loading.cutting import cut
from gatecast_stages.onnx.loading.dimensions import correct_outputs, tidy_dimensions
from gatecast_stages.onnx.loading.training import set_eval_mode
from gatecast_stages.onnx.loading.versions import in_runtime_range
from gatecast_stages.onnx.model import (
    fix_names,
    graph_of,
    infer_shapes,
    model_of,
    read_proto,
    signature_of,
    write,
)
from gatecast_stages.options.load import InputOverride, LoadOptions
from gatecast_stages.sources.containment import belongs_to
from gatecast_stages.sources.data_sizes import cut_before_selection
from gatecast_stages.sources.signature import given_shape, with_overrides
from gatecast_stages.stage import Job, Product

Replace = Callable[[ir.TensorProtocol], ir.TensorProtocol]


def load(job: Job[LoadOptions]) -> Product:
    path = Path(job.options.model)
    try:
        return _take(job, path)
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, OSError | MemoryError):
            raise
        raise InputError(f"{path.name} is damaged ({reason_of(cause)}). Export it again") from error


def _take(job: Job[LoadOptions], path: Path) -> Product:
    model, warnings = _read(path)
    _check_graph(model, path.name)

    def found(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        side_file = _side_file(path, tensor)
        job.reads.add(path.parent.absolute() / tensor.location)
        return ir.ExternalTensor(
            side_file.name, tensor.offset, tensor.length, tensor.dtype,
            shape=tensor.shape, name=str(tensor.name), base_dir=side_file.parent,
        )  # fmt: skip

    def inline(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        return tensor if (own := found(tensor)) is tensor else ir.tensor(own.numpy(), name=own.name)

    for graph in model.graphs():
        _replace_tensors(graph, found, inline)
    for function in model.functions.values():
        _replace_attributes(function.attributes, inline)
        for graph in (function.graph, *function.graph.subgraphs()):
            _replace_tensors(graph, inline, inline)
    model, converted = _in_runtime_range(model, path.name)
    cut(model, job.options)
    _settle_inputs(model, job.options.free_inputs)
    if job.options.free_inputs != job.options.inputs:
        model = _without_settled_branches(model)
    warnings += (*converted, *set_eval_mode(model))
    write(model, job.destination)
    return Product(warnings=warnings, facts={"cut": [*_cut_before_selection(model)]})


def _read(path: Path) -> tuple[ir.Model, tuple[str, ...]]:
    proto = read_proto(path)
    warnings = plain_outputs(proto.graph)
    for value in (*proto.graph.input, *proto.graph.output):
        if value.type.WhichOneof("value") not in (None, "tensor_type"):
            raise InputError(f'"{value.name}" is a sequence or a map. Only tensors are supported')
    return model_of(proto, path), warnings


def _in_runtime_range(model: ir.Model, name: str) -> tuple[ir.Model, tuple[str, ...]]:
    result, warnings = in_runtime_range(model, name)
    if warnings:
        refusal = f"{warnings[0]}, but then {{}}. Export it again with that opset"
        check_rewrite(model, result, refusal)
    return result, warnings


def _without_settled_branches(model: ir.Model) -> ir.Model:
    """Folds the branches on a fixed input. ONNX Runtime 1.32 can crash where it does so itself."""
    if all(node.op_type != "If" for node in model.graph):
        return model
    from gatecast_stages.onnx.optimize import slimmed  # Few loads need this slow import.

    fix_names(model)
    refusal = "with its branches folded, the model {}. Remove each `value` under `inputs`"
    check_rewrite(model, folded := slimmed(model), refusal)
    return folded


def _cut_before_selection(model: ir.Model) -> tuple[str, ...]:
    """Types are only inferred for a model that has such a cut, since that takes time."""
    if not cut_before_selection(graph_of(model)):
        return ()
    infer_shapes(model)
    return cut_before_selection(graph_of(model))


def _check_graph(model: ir.Model, name: str) -> None:
    """Refuse what a runtime would refuse later, and less clearly."""
    used = (value for node in model.graph.all_nodes() for value in node.inputs if value)
    for value in (*used, *model.graph.outputs):
        if not (value.producer() is not None or value.is_graph_input() or value.is_initializer()):
            raise InputError(f'{name} is damaged: it uses "{value.name}", which nothing gives')


def _settle_inputs(model: ir.Model, overrides: Mapping[str, InputOverride]) -> None:
    values = [value for value in model.graph.inputs if not value.is_initializer()]
    for value in (*values, *model.graph.outputs):
        if value.dtype == ir.DataType.STRING:
            raise InputError(f'"{value.name}" is a string. Only numbers are supported')
    for value in values:
        if value.shape is None:
            value.shape = ir.Shape(given_shape(str(value.name), overrides))
    tidy_dimensions(model)
    correct_outputs(model)
    specs = with_overrides(signature_of(model).inputs, overrides)
    for value, spec in zip(values, specs, strict=True):
        if value.name in overrides:
            value.shape = ir.Shape(spec.shape)


def _replace_tensors(graph: ir.Graph, initializer: Replace, attribute: Replace) -> None:
    for value in graph.initializers.values():
        if value.const_value is not None:
            value.const_value = initializer(value.const_value)
    for node in graph:
        _replace_attributes(node.attributes, attribute)


def _replace_attributes(attributes: MutableMapping[str, ir.Attr], replace: Replace) -> None:
    for name, attribute in list(attributes.items()):
        if attribute.type == ir.AttributeType.TENSOR and attribute.value is not None:
            attributes[name] = ir.AttrTensor(name, replace(attribute.value))
        elif attribute.type == ir.AttributeType.TENSORS and attribute.value is not None:
            attributes[name] = ir.AttrTensors(name, [*map(replace, attribute.value)])


def _side_file(model: Path, tensor: ir.ExternalTensor) -> Path:
    if "\0" in str(tensor.location) or not belongs_to(model, model.parent / tensor.location):
        raise InputError(
            f"{model.name} keeps its weights in {tensor.location}, which lies outside its folder. "
            "Save it again with the side file beside it"
        )
    if not (file := Path(os.path.realpath(model.parent / tensor.location))).is_file():
        raise InputError(f"{model.name} keeps its weights in {file}, which is missing")
    if file.stat().st_nlink > 1:  # onnx-ir refuses it, since its other name may be anywhere.
        raise InputError(f"{file}, which holds weights, is a hard link. Replace it with a copy")
    if (tensor.offset or 0) + tensor.nbytes > file.stat().st_size:
        raise InputError(
            f"{tensor.location}, which holds the weights of {model.name}, is cut short"
        )
    return file
