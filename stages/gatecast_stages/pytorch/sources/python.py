"""`python:file.py:function`, where the function returns a module."""

from contextlib import suppress
from pathlib import Path

import torch

from gatecast_stages.errors import InputError
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.pytorch import saved
from gatecast_stages.pytorch.examples import example_inputs, example_sizes
from gatecast_stages.pytorch.flat import Flat
from gatecast_stages.pytorch.inputs import declared_inputs
from gatecast_stages.stage import Job, Product
from gatecast_stages.user_code.loading import load_function
from gatecast_stages.user_code.reads import digests_of, recording_reads


def load(job: Job[LoadOptions]) -> Product:
    return saved.finish_loading(job, architecture(job, job.options.model, None))


def architecture(job: Job[LoadOptions], call: str, classes: int | None) -> saved.Origin:
    torch.manual_seed(0)
    reads: set[Path] = set()
    with recording_reads(reads):
        module = rebuild(job.scratch, call)
        inputs, passing = declared_inputs(module, job.options.inputs)
        # `forward` may import and read files of its own. An error is reported by the next run.
        with suppress(Exception), torch.no_grad():
            examples = example_inputs(inputs, example_sizes(inputs, job.options.sizes)[0])
            Flat(module, inputs, passing)(*examples)
    job.reads.update(reads)
    blueprint = saved.Blueprint(
        rebuild=f"{__name__}:rebuild",
        arguments={"call": call},
        passing=passing,
        code=digests_of(reads),
    )
    return saved.Origin(module, blueprint, inputs)


def rebuild(_: Path, call: str) -> torch.nn.Module:
    module = load_function(call)()
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{call} must return a torch.nn.Module, not {type(module).__name__}")
    return module.cpu()
