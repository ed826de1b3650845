"""Decides each input's new encoding. The formats only put its inverse in front of the graph."""

from collections.abc import Callable, Mapping

import numpy as np

from gatecast_stages.artifact import Encoding, ImageSteps, TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.options.adapt import AdaptOptions
from gatecast_stages.runner import Array
from gatecast_stages.stage import Job, Product

TO_NHWC = (0, 2, 3, 1)
TO_NCHW = (0, 3, 1, 2)
_COLOURS = (1, 3, 4)

Changes = Mapping[int, TensorSpec]
"""The inputs that change, by position."""


def adapt(job: Job[AdaptOptions], write: Callable[[Changes], None]) -> Product:
    signature = job.model.signature
    images = {place: spec for place, spec in enumerate(signature.inputs) if len(spec.shape) == 4}
    if not images and job.options != AdaptOptions():
        raise InputError(
            f"the model takes {'; '.join(map(str, signature.inputs))}, and no image with four "
            "axes. Remove `layout` and `fold_normalisation`"
        )
    steps = job.feed.image if job.feed and job.options.fold_normalisation else None
    adapted = {place: _adapted(spec, job.options, steps) for place, spec in images.items()}
    if not (changes := {place: spec for place, spec in adapted.items() if spec != images[place]}):
        return Product(unchanged=True)
    write(changes)
    inputs = tuple(changes.get(place, spec) for place, spec in enumerate(signature.inputs))
    return Product(signature=signature.model_copy(update={"inputs": inputs}))


def normalising(encoding: Encoding, channel_axis: int) -> list[tuple[str, Array]]:
    """The additions and multiplications that take pixels back to the source's values."""
    shape = (-1, *(1,) * (3 - channel_axis))
    offset, scale = (np.reshape(part, shape) for part in (encoding.offset, encoding.scale))
    steps = (("Add", -offset, 0), ("Mul", 1 / scale, 1))
    return [(op, by.astype(np.float32)) for op, by, neutral in steps if (by != neutral).any()]


def _adapted(spec: TensorSpec, options: AdaptOptions, steps: ImageSteps | None) -> TensorSpec:
    last = spec.shape[3] in _COLOURS and spec.shape[1] not in _COLOURS[1:]
    axes = TO_NHWC if options.layout == "nhwc" and not last else None
    if not axes and not steps:
        return spec
    if spec.encoding:
        raise InputError(
            f'an earlier stage has already changed the input "{spec.name}". '
            "Adapt once, before `quantize`"
        )
    encoding = Encoding(axes=axes, channel_axis=3 if axes or last else 1)
    if steps:
        encoding = encoding.model_copy(update=_as_pixels(spec, spec.shape[3 if last else 1], steps))
    shape = tuple(spec.shape[axis] for axis in axes) if axes else spec.shape
    return spec.model_copy(update={"shape": shape, "encoding": encoding})


def _as_pixels(spec: TensorSpec, channels: int | str, steps: ImageSteps) -> dict[str, object]:
    if spec.dtype != "float32":
        raise InputError(f"fold_normalisation needs a float32 input, and this is {spec}. Remove it")
    mean, std = np.atleast_1d(steps.mean), np.atleast_1d(steps.std)
    if {len(mean), len(std)} - {1, channels}:
        raise InputError(f"data.image needs 1 or {channels} values in mean and in std, for {spec}")
    pixel = steps.scale or 1 / 255
    return {"scale": tuple((std / pixel).tolist()), "offset": tuple((mean / pixel).tolist())}
