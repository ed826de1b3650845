"""`export: {to: litert}`, by litert-torch."""

import litert_torch

from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.litert.interface import rename_interface
from gatecast_stages.options import ExportOptions
from gatecast_stages.pytorch import saved
from gatecast_stages.stage import Job


def run(job: Job[ExportOptions]) -> None:
    signature = job.model.signature
    converted = litert_torch.convert(
        saved.open_module(job.model.path),
        saved.example_inputs(signature.inputs),
        dynamic_shapes=saved.dynamic_shapes(signature.inputs),
    )
    path = job.scratch / job.destination.name
    converted.export(str(path))
    model = Flatbuffer.read(path)
    rename_interface(
        model,
        {f"args_{number}": spec.name for number, spec in enumerate(signature.inputs)},
        {f"output_{number}": spec.name for number, spec in enumerate(signature.outputs)},
    )
    model.write(job.destination)
