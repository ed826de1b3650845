"""`timm:NAME`, or `timm:NAME@REVISION`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import ImageNetInfo, infer_imagenet_subset

from gatecast_stages.errors import InputError, suggest
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.pytorch import hub, saved
from gatecast_stages.pytorch.inputs import image_input
from gatecast_stages.pytorch.picture_steps import timm_traits
from gatecast_stages.stage import Job, Product

_AS_PRETRAINED = {"fbnetc_100": {"bn_eps": 1e-3}}
"""What timm 1.0 sets only while it loads the weights itself. No state dict holds it."""


def load(job: Job[LoadOptions]) -> Product:
    name, _, revision = job.options.model.partition("@")
    config = _config(name)
    if not config.hf_hub_id:
        raise InputError(f'timm has no pretrained weights for "{name}" on the hub')
    files = [config.hf_hub_filename] if config.hf_hub_filename else []
    weights = hub.fetch(job, config.hf_hub_id, revision, files or ["model.safetensors"])
    overlay = {"file": str(weights), "custom_load": False}
    origin = _origin(job, name, {}, pretrained=True, pretrained_cfg_overlay=overlay)
    traits = origin.traits.model_copy(update={"classes": _classes(origin.module)})
    return saved.finish_loading(job, replace(origin, traits=traits))


def architecture(job: Job[LoadOptions], name: str, classes: int | None) -> saved.Origin:
    return _origin(job, name, {} if classes is None else {"num_classes": classes})


def rebuild(_: Path, name: str, **keywords: Any) -> torch.nn.Module:
    module: torch.nn.Module = timm.create_model(name, **keywords)
    return module


def _config(name: str) -> Any:
    if name not in (known := timm.list_pretrained()) and name not in timm.list_models():
        raise InputError(f'timm has no model "{name}". {suggest(name, known)}')
    return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()


def _classes(module: Any) -> tuple[str, ...]:
    if not (subset := infer_imagenet_subset(module)):
        return ()
    info = ImageNetInfo(subset)
    return tuple(f"{n}, {info.label_name_to_description(n, True)}" for n in info.label_names())


def _origin(
    job: Job[LoadOptions], name: str, keywords: dict[str, Any], **once: Any
) -> saved.Origin:
    config = _config(name)
    keywords |= _AS_PRETRAINED.get(name.partition(".")[0], {})
    module = rebuild(job.scratch, name, **keywords, **once)
    inputs = image_input(job.options.inputs, config.input_size)
    blueprint = saved.Blueprint(rebuild=f"{__name__}:rebuild", arguments={"name": name, **keywords})
    traits = timm_traits(config.to_dict(), inputs[0].shape, job.scratch)
    traits = traits.model_copy(update={"classifier": bool(module.num_classes)})
    return saved.Origin(module, blueprint, inputs, traits)
