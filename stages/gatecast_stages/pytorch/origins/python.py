"""`python:file.py:function`, where the function returns a module."""

import hashlib
from pathlib import Path

import torch

from gatecast_stages.errors import InputError
from gatecast_stages.pytorch import saved
from gatecast_stages.pytorch.inputs import declared_inputs
from gatecast_stages.source_options import LoadOptions
from gatecast_stages.stage import Job
from gatecast_stages.user_code import load_function, recording_reads


def load(job: Job[LoadOptions]) -> None:
    torch.manual_seed(0)
    with recording_reads(job.reads):
        module = rebuild(job.scratch, job.options.model)
        inputs, by_keyword = declared_inputs(module, job.options.inputs)
    blueprint = saved.Blueprint(
        rebuild=f"{__name__}:rebuild",
        arguments={"call": job.options.model},
        by_keyword=by_keyword,
        code={str(number): _digest(path) for number, path in enumerate(sorted(job.reads))},
    )
    saved.save(module, blueprint, inputs, job.destination)


def rebuild(_: Path, call: str) -> torch.nn.Module:
    module = load_function(call)()
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{call} must return a torch.nn.Module, not {type(module).__name__}")
    return module


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
