"""How pictures become the input of a transformers model."""

import json
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import transformers
from PIL import Image

from gatecast_stages.artifact import PROCESSOR, Dim, ImageSteps, PictureProcessor, Traits
from gatecast_stages.pytorch.picture_steps import RealProcessor, timm_traits
from gatecast_stages.pytorch.transformer.repo import Repo
from gatecast_stages.runner import Array

_FILTERS = ("nearest", "bilinear", "bicubic", "lanczos")
_USUAL_SHARE = 0.875
"""How much of a picture is kept by a processor that has the share in its code, as LeViT's does."""


def pixel_values(processor: Any, picture: Image.Image) -> Array:
    """Runs a processor on one picture, and gives its array without the batch axis."""
    values: Array = processor(picture, return_tensors="pt")["pixel_values"][0].numpy()
    return values


def picture_input(
    repo: Repo, config: Any, given: tuple[Dim, ...] | None, folder: Path, scratch: Path
) -> tuple[tuple[Dim, ...], Traits]:
    """The input's default shape, and how pictures get there. Saves a processor that is needed."""
    if config.model_type == "timm_wrapper":
        settings = config.pretrained_cfg
        own = (1, *settings["input_size"])
        return own, timm_traits(settings, given or own, scratch)
    channels, side = getattr(config, "num_channels", 3), getattr(config, "image_size", None)
    trained = (side or 224,) * 2 if isinstance(side, int | None) else (side[0], side[1])
    unstated = (1, channels, *trained), Traits()
    if not (processor := _processor(repo)):
        return unstated
    real = RealProcessor(lambda p: pixel_values(processor, p), channels, min(trained), scratch)
    scale = getattr(processor, "do_rescale", True) and getattr(processor, "rescale_factor", 1 / 255)
    try:
        if not (scaling := real.scaling(scale or 1)):
            return unstated
        varies = real.varies
        guesses = list(_guesses(processor, scaling, None if varies else real.size))
        match = real.first_match(guesses)
    except Exception:  # One that wants more than a picture, such as boxes, fails in its own way.
        traceback.print_exc()
        return unstated
    # A model that was made for one size names it. Any other takes what its processor gives.
    size = ("height", "width") if varies and side is None else real.size
    height, width = (given or size)[-2:]
    free = isinstance(height, str) and isinstance(width, str)
    steps, needed = match or guesses[0], None
    if not (free or (not varies and (height, width) == real.size)):
        steps = _at_size(steps, real.size, height, width)
    elif not match:
        processor.save_pretrained(folder / PROCESSOR)
        name = f"transformers.{type(processor).__name__}"
        needed = PictureProcessor(name=name, settings=json.loads(processor.to_json_string()))
    return (1, channels, *size), Traits(image=steps, picture_processor=needed)


def _processor(repo: Repo) -> Any:
    """Loads the picture processor, which transformers 5 saves within the one that holds it."""
    if repo.json("preprocessor_config.json") or "image_processor" in (
        repo.json("processor_config.json") or ()
    ):
        return repo.load(transformers.AutoImageProcessor.from_pretrained)
    return None


def _guesses(
    processor: Any, scaling: ImageSteps, crop: tuple[int, int] | None
) -> Iterator[ImageSteps]:
    """The framings that these settings mean in one processor or another, the plainest first."""
    size = dict(getattr(processor, "size", None) or {})
    share = getattr(processor, "crop_pct", None) or _USUAL_SHARE
    resizes: list[Any] = []
    if size.get("height") and size.get("width"):
        resizes += [(size["height"], size["width"]), int(size["height"] / share)]
    if short := size.get("shortest_edge"):
        resizes += [short, int(short / share)]
    resample = getattr(processor, "resample", None)
    name = Image.Resampling(resample).name.lower() if isinstance(resample, int) else None
    interpolation = name if name in _FILTERS else "bilinear"
    for resize in (*resizes, crop):
        framing = {"resize": resize, "crop": crop, "interpolation": interpolation}
        yield scaling.model_copy(update=framing)


def _at_size(steps: ImageSteps, own: tuple[int, int], height: Dim, width: Dim) -> ImageSteps:
    """Steps for a size that the processor does not give. They keep as much of a picture as it."""
    rows = height if isinstance(height, int) else own[0]
    columns = width if isinstance(width, int) else own[1]
    resize: int | tuple[int, int] = (rows, columns)
    if steps.crop and isinstance(steps.resize, int):
        resize = steps.resize * max(rows, columns) // max(own)
    elif steps.crop and isinstance(steps.resize, tuple):
        resize = (steps.resize[0] * rows // own[0], steps.resize[1] * columns // own[1])
    return steps.model_copy(update={"resize": resize, "crop": (rows, columns)})
