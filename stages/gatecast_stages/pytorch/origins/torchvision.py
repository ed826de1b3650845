"""`torchvision:NAME`, or `torchvision:NAME@WEIGHTS`. `@none` gives seeded, untrained weights."""

from pathlib import Path
from typing import Any

import torch
from torchvision import models

from gatecast_stages.artifact import ImageSteps, Traits
from gatecast_stages.errors import InputError, suggest
from gatecast_stages.pytorch import saved
from gatecast_stages.pytorch.inputs import image_input
from gatecast_stages.source_options import LoadOptions
from gatecast_stages.stage import Job, Product


def load(job: Job[LoadOptions]) -> Product:
    name, _, tag = job.options.model.partition("@")
    if name not in models.list_models():
        raise InputError(
            f'torchvision has no model "{name}". {suggest(name, models.list_models())}'
        )
    choices = models.get_model_weights(name).__members__
    if tag not in ("", "none", *choices):
        raise InputError(f'{name} has no weights "{tag}". {suggest(tag, [*choices, "none"])}')
    preset = choices.get(tag, choices["DEFAULT"]).transforms()
    crop = getattr(preset, "crop_size", [224])[0]
    inputs = image_input(job.options.inputs, (3, crop, crop))
    side = inputs[0].shape[-1] if isinstance(inputs[0].shape[-1], int) else crop
    arguments = {"name": name, "weights": None if tag == "none" else tag or "DEFAULT"}
    torch.manual_seed(0)
    module = rebuild(job.scratch, **arguments)
    blueprint = saved.Blueprint(rebuild=f"{__name__}:rebuild", arguments=arguments)
    saved.save(module, blueprint, inputs, job.destination)
    if not hasattr(preset, "crop_size"):
        return Product()
    steps = ImageSteps(
        resize=preset.resize_size[0] * side // crop,
        crop=None if isinstance(inputs[0].shape[-1], int) else crop,
        mean=preset.mean,
        std=preset.std,
        interpolation=preset.interpolation.value,
    )
    return Product(traits=Traits(image=steps, classifier=True))


def rebuild(_: Path, name: Any, weights: Any) -> torch.nn.Module:
    """With the weights named, since they can change the architecture, as GoogLeNet's do."""
    module: torch.nn.Module = models.get_model(name, weights=weights)
    return module
