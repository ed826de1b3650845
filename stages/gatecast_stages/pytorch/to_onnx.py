"""`export: {to: onnx}`, by either of PyTorch's exporters."""

from typing import Any

import onnx_ir as ir
import torch

from gatecast_stages.onnx import model as onnx_model
from gatecast_stages.options import ExportOptions
from gatecast_stages.pytorch import saved
from gatecast_stages.stage import Job


def by_tracing(job: Job[ExportOptions]) -> None:
    """Exports by tracing, in a fifth of dynamo's time. The gate catches what that bakes in."""
    signature = job.model.signature
    axes = {
        spec.name: {axis: dim for axis, dim in enumerate(spec.shape) if isinstance(dim, str)}
        for spec in (*signature.inputs, *signature.outputs)
    }
    module = saved.open_module(job.model.path)
    if isinstance(module.model, torch.jit.ScriptModule):
        # The exporter's own tracing refuses to enter a scripted submodule.
        module = torch.jit.trace(module, saved.examples_for(job.model.path), check_trace=False)
    _export(job, module, dynamo=False, dynamic_axes=axes)


def by_dynamo(job: Job[ExportOptions]) -> None:
    _export(job, saved.exported(job.model.path), dynamo=True)


def _export(job: Job[ExportOptions], module: Any, **arguments: Any) -> None:
    signature = job.model.signature
    path = job.scratch / job.destination.name
    torch.onnx.export(
        module,
        saved.examples_for(job.model.path),
        str(path),
        input_names=[spec.name for spec in signature.inputs],
        output_names=[spec.name for spec in signature.outputs],
        opset_version=job.options.opset,
        **arguments,
    )
    model = onnx_model.read(path)
    specs = {spec.name: spec for spec in (*signature.inputs, *signature.outputs)}
    for value in (*model.graph.inputs, *model.graph.outputs):
        if value.shape is not None and value.name in specs:
            # Exporters make up names for free dimensions, and for fixed ones they cannot infer.
            dims = zip(value.shape, specs[value.name].shape, strict=False)
            value.shape = ir.Shape([own if isinstance(own, int) else ours for own, ours in dims])
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    onnx_model.write(model, job.destination)
