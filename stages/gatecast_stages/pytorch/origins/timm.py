"""`timm:NAME`, or `timm:NAME@REVISION`."""

import math
from pathlib import Path

import timm
import torch

from gatecast_stages.artifact import ImageSteps, Traits
from gatecast_stages.errors import InputError, suggest
from gatecast_stages.pytorch import hub, saved
from gatecast_stages.pytorch.inputs import image_input
from gatecast_stages.source_options import LoadOptions
from gatecast_stages.stage import Job, Product


def load(job: Job[LoadOptions]) -> Product:
    name, _, revision = job.options.model.partition("@")
    if name not in (known := timm.list_pretrained()) and name not in timm.list_models():
        raise InputError(f'timm has no model "{name}". {suggest(name, known)}')
    config = timm.models.get_pretrained_cfg(name)
    if not config or not config.hf_hub_id:
        raise InputError(f'timm has no pretrained weights for "{name}" on the hub')
    files = [config.hf_hub_filename] if config.hf_hub_filename else []
    weights = hub.fetch(job, config.hf_hub_id, revision, files or ["model.safetensors"])
    overlay = {"file": str(weights), "custom_load": False}
    module = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay)
    inputs = image_input(job.options.inputs, config.input_size)
    blueprint = saved.Blueprint(rebuild=f"{__name__}:rebuild", arguments={"name": name})
    saved.save(module, blueprint, inputs, job.destination)
    sides = zip(inputs[0].shape[-2:], config.input_size[-2:], strict=True)
    height, width = (side if isinstance(side, int) else trained for side, trained in sides)
    resized = (math.floor(height / config.crop_pct), math.floor(width / config.crop_pct))
    steps = ImageSteps(
        resize=resized[0] if height == width and config.crop_mode != "squash" else resized,
        crop=(height, width),
        mean=config.mean,
        std=config.std,
        interpolation=config.interpolation,
    )
    return Product(traits=Traits(image=steps, classifier=bool(config.num_classes)))


def rebuild(_: Path, name: str) -> torch.nn.Module:
    module: torch.nn.Module = timm.create_model(name)
    return module
