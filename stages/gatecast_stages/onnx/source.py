"""Takes a user's ONNX file into the store."""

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
    for value in model.graph.initializers.values():
        if isinstance(value.const_value, ir.ExternalTensor):
            side_file = Path(value.const_value.path).absolute()
            if not side_file.is_file():
                raise InputError(f"{path.name} keeps its weights in {side_file}, which is missing")
            job.reads.add(side_file)
    shapes = {
        s.name: s.shape for s in with_overrides(signature_of(model).inputs, job.options.inputs)
    }
    for value in model.graph.inputs:
        if value.name in job.options.inputs:
            value.shape = ir.Shape(shapes[value.name])
    write(model, job.destination)
