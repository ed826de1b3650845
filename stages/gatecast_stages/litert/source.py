"""Takes a user's `.tflite` file into the store."""

import shutil
from pathlib import Path

from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.litert.model import signature_of
from gatecast_stages.source_options import LoadOptions
from gatecast_stages.source_signature import with_overrides
from gatecast_stages.stage import Job, Product


def load(job: Job[LoadOptions]) -> Product:
    path = Path(job.options.model)
    if not job.options.inputs:
        Flatbuffer.read(path)
        shutil.copyfile(path, job.destination)
        return Product()
    model = Flatbuffer.read(path)
    signature = signature_of(model)
    inputs = with_overrides(signature.inputs, job.options.inputs)
    for index, spec in zip(model.subgraph.inputs, inputs, strict=True):
        model.set_shape(index, [dim if isinstance(dim, int) else None for dim in spec.shape])
    model.write(job.destination)
    return Product(signature=signature.model_copy(update={"inputs": inputs}))
