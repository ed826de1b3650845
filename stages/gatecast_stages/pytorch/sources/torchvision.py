"""`torchvision:NAME`, or `torchvision:NAME@WEIGHTS`. `@none` gives seeded, untrained weights."""

import inspect
from pathlib import Path
from typing import Any
from urllib.error import URLError

import torch
from torchvision import models

from gatecast_stages.artifact import ImageSteps, Traits
from gatecast_stages.errors import InputError, StageError, suggest
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.pytorch import saved
from gatecast_stages.pytorch.inputs import image_input
from gatecast_stages.stage import Job, Product


def load(job: Job[LoadOptions]) -> Product:
    name, _, tag = job.options.model.partition("@")
    weights = None if tag == "none" else tag or "DEFAULT"
    return saved.finish_loading(job, _origin(job, name, tag, {"weights": weights}))


def architecture(job: Job[LoadOptions], name: str, classes: int | None) -> saved.Origin:
    name, _, tag = name.partition("@")
    return _origin(job, name, tag, {} if classes is None else {"num_classes": classes})


def rebuild(_: Path, name: str, **keywords: Any) -> torch.nn.Module:
    """With the weights named, since they can change the architecture, as GoogLeNet's do."""
    if not keywords.get("weights"):
        builder = inspect.signature(models.get_model_builder(name))
        keywords |= {"weights_backbone": None} if "weights_backbone" in builder.parameters else {}
    try:
        module: torch.nn.Module = models.get_model(name, progress=False, **keywords)
    except URLError as error:
        raise StageError(f"could not download the weights of {name}: {error.reason}") from None
    return module


def _origin(job: Job[LoadOptions], name: str, tag: str, keywords: dict[str, Any]) -> saved.Origin:
    if name not in (known := models.list_models()):
        raise InputError(f'torchvision has no model "{name}". {suggest(name, known)}')
    choices = models.get_model_weights(name).__members__
    if tag not in ("", "none", *choices):
        raise InputError(f'{name} has no weights "{tag}". {suggest(tag, [*choices, "none"])}')
    weights = choices.get(tag, choices["DEFAULT"])
    preset = weights.transforms()
    crop = getattr(preset, "crop_size", [224])[0]
    inputs = image_input(job.options.inputs, (3, crop, crop))
    torch.manual_seed(0)
    module = rebuild(job.scratch, name, **keywords)
    blueprint = saved.Blueprint(rebuild=f"{__name__}:rebuild", arguments={"name": name, **keywords})
    if not hasattr(preset, "mean"):
        return saved.Origin(module, blueprint, inputs)
    sides = [side if isinstance(side, int) else crop for side in inputs[0].shape[-2:]]
    classifier = hasattr(preset, "crop_size")
    steps = ImageSteps(
        resize=max(sides) * preset.resize_size[0] // crop if classifier else None,
        crop=(sides[0], sides[1]),
        mean=preset.mean,
        std=preset.std,
        interpolation=preset.interpolation.value,
    )
    classes = weights.meta.get("categories", ()) if keywords.get("weights") else ()
    traits = Traits(image=steps, classifier=classifier, classes=classes)
    return saved.Origin(module, blueprint, inputs, traits)
