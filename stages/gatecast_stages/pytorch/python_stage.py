"""The `python` stage before export. The user's function reads and writes a `.pt2` file."""

import torch

from gatecast_stages.options import PythonOptions
from gatecast_stages.python_stage import call_edit
from gatecast_stages.pytorch import saved
from gatecast_stages.pytorch.origins import program
from gatecast_stages.stage import Job


def run(job: Job[PythonOptions]) -> None:
    signature = job.model.signature
    exported = torch.export.export(
        saved.open_module(job.model.path),
        saved.example_inputs(signature.inputs),
        dynamic_shapes=saved.dynamic_shapes(signature.inputs),
    )
    source = job.scratch / program.FILENAME
    torch.export.save(exported, source)
    call_edit(job, source, job.destination.with_name(program.FILENAME))
    blueprint = saved.Blueprint(rebuild=f"{program.__name__}:rebuild")
    saved.write_blueprint(blueprint, signature, job.destination)
