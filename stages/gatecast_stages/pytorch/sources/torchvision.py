"""`torchvision:NAME`, or `torchvision:NAME@WEIGHTS`. `@none` gives seeded, untrained weights."""

import hashlib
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

TRAINING_HEADS = ("AuxLogits.", "aux1.", "aux2.", "aux_classifier.")
"""Weights that serve training alone. A checkpoint may hold them or not."""

_INCEPTIONS = ("googlenet", "inception_v3")
_WITHOUT_EPSILON = tuple(
    f"{name}_resnet50_fpn" for name in ("fasterrcnn", "maskrcnn", "keypointrcnn", "retinanet")
)


def load(job: Job[LoadOptions]) -> Product:
    name, _, tag = job.options.model.partition("@")
    weights = None if tag == "none" else tag or "DEFAULT"
    return saved.finish_loading(job, _origin(job, name, tag, {"weights": weights}))


def architecture(job: Job[LoadOptions], name: str, classes: int | None) -> saved.Origin:
    """Builds the network as its named weights have it, which no state dict records."""
    name, _, tag = name.partition("@")
    weights, pretrained = _weights(name, tag), tag != "none"
    keywords: dict[str, Any] = {} if classes is None else {"num_classes": classes}
    if name.endswith(_INCEPTIONS):
        _check_is_known(job, name, tag, "`transform_input`")
        keywords |= {"transform_input": pretrained, "aux_logits": False, "init_weights": False}
    elif name.startswith("vit_") and pretrained:
        keywords["image_size"] = weights.meta["min_size"][0]
    elif name in _WITHOUT_EPSILON and pretrained and weights.name == "COCO_V1":
        _check_is_known(job, name, tag, "batch normalisation without an epsilon")
        keywords["epsilon"] = 0.0
    return _origin(job, name, tag, keywords)


def rebuild(_: Path, name: str, epsilon: float | None = None, **keywords: Any) -> torch.nn.Module:
    """Builds the network with its weights named, since they can change it, as GoogLeNet's do."""
    if not keywords.get("weights"):
        builder = inspect.signature(models.get_model_builder(name))
        keywords |= {"weights_backbone": None} if "weights_backbone" in builder.parameters else {}
    try:
        module: torch.nn.Module = models.get_model(name, progress=False, **keywords)
    except URLError as error:
        raise StageError(f"could not download the weights of {name}: {error.reason}") from None
    for layer in module.modules():
        if epsilon is not None and isinstance(layer, torch.nn.BatchNorm2d):
            layer.eps = epsilon
    return module


def _check_is_known(job: Job[LoadOptions], name: str, tag: str, setting: str) -> None:
    """Asks for the tag, unless the file is torchvision's own, whose address holds its hash."""
    if tag:
        return
    weights = _weights(name, tag)
    with open(job.options.model, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if f"-{digest[:8]}." not in weights.url:
        raise InputError(
            f"torchvision's pretrained {name} has {setting}, an untrained one has not, and "
            f"{Path(job.options.model).name} does not say which it was trained as. Write "
            f"`architecture: torchvision:{name}@{weights.name}` if it was built with those "
            f"`weights`, as for fine-tuning, or else `architecture: torchvision:{name}@none`"
        )


def _weights(name: str, tag: str) -> Any:
    if name not in (known := models.list_models()):
        raise InputError(f'torchvision has no model "{name}". {suggest(name, known)}')
    choices = models.get_model_weights(name).__members__
    if tag not in ("", "none", *choices):
        raise InputError(f'{name} has no weights "{tag}". {suggest(tag, [*choices, "none"])}')
    return choices.get(tag, choices["DEFAULT"])


def _origin(job: Job[LoadOptions], name: str, tag: str, keywords: dict[str, Any]) -> saved.Origin:
    weights = _weights(name, tag)
    preset = weights.transforms()
    crop = getattr(preset, "crop_size", [224])[0]
    inputs = image_input(job.options.inputs, (3, crop, crop))
    torch.manual_seed(0)
    module = rebuild(job.scratch, name, **keywords)
    blueprint = saved.Blueprint(rebuild=f"{__name__}:rebuild", arguments={"name": name, **keywords})
    if type(preset).__name__ == "ObjectDetection":  # A detector resizes and normalises by itself.
        return saved.Origin(module, blueprint, inputs, Traits(image=ImageSteps(scale=1 / 255)))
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
