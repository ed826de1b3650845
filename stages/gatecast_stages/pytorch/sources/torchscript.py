"""A module saved by `torch.jit.save`."""

import shutil
from contextlib import suppress
from pathlib import Path

import torch

from gatecast_stages.errors import InputError, reason_of
from gatecast_stages.options.load import InputOverride, LoadOptions
from gatecast_stages.pytorch import saved
from gatecast_stages.pytorch.inputs import declared_inputs
from gatecast_stages.pytorch.probing import dtype_name
from gatecast_stages.pytorch.sources.screening import screen_torchscript
from gatecast_stages.stage import Job

FILENAME = "module.ts"


def open_file(job: Job[LoadOptions], path: Path) -> saved.Origin:
    copy = shutil.copyfile(path, job.destination.with_name(FILENAME))
    if not job.options.trust:
        screen_torchscript(copy, path.name)
    try:
        module = rebuild(copy.parent)
    except RuntimeError as error:
        raise InputError(
            f"{path.name} is TorchScript that PyTorch cannot load ({reason_of(error)}). "
            "Save it again, or name the model's code"
        ) from error
    inputs, passing = declared_inputs(module, job.options.inputs or _traced_inputs(copy))
    blueprint = saved.Blueprint(rebuild=f"{__name__}:rebuild", passing=passing, needs_weights=False)
    return saved.Origin(module, blueprint, inputs)


def rebuild(folder: Path) -> torch.nn.Module:
    module: torch.nn.Module = torch.jit.load(folder / FILENAME, map_location="cpu")
    return module


def _traced_inputs(path: Path) -> dict[str, InputOverride]:
    """Reads the shapes that a trace was made with. A script has none."""
    with suppress(RuntimeError, TypeError, AttributeError, ValueError):
        module = torch.jit.load(path, map_location="cpu", _restore_shapes=True)
        names = [argument.name for argument in module.forward.schema.arguments]
        kinds = [value.type() for value in module.graph.inputs()]
        return {
            name: InputOverride(shape=tuple(kind.sizes()), dtype=dtype_name(kind.dtype()))
            for name, kind in zip(names[1:], kinds[1:], strict=True)
        }
    return {}
