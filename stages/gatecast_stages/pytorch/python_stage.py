"""The `python` stage before export. The user's function reads and writes a `.pt2` file."""

import filecmp

import torch

from gatecast_stages.errors import InputError, StageError
from gatecast_stages.options import PythonOptions
from gatecast_stages.pytorch import saved
from gatecast_stages.pytorch.sources import program
from gatecast_stages.stage import Job, Product
from gatecast_stages.user_code.stage import call_edit


def run(job: Job[PythonOptions]) -> Product:
    signature = job.model.signature
    original, edited = job.scratch / "original.pt2", job.destination.with_name(program.FILENAME)
    torch.export.save(saved.exported(job.model.path), original)
    source = job.scratch / program.FILENAME
    source.write_bytes(original.read_bytes())
    call_edit(job, source, edited)
    if filecmp.cmp(original, edited, shallow=False):
        return Product(unchanged=True)
    names = tuple(spec.name for spec in signature.outputs)
    try:
        module = program.rebuild(edited.parent)
        origin = saved.Origin(module, program.BLUEPRINT, signature.inputs, output_names=names)
        saved.save(origin, saved.Saved.read(job.model.path).sizes, (), job.destination)
    except InputError as error:
        raise StageError(f"{job.options.call} wrote a broken model: {error}") from None
    return Product()
