"""Turns text, audio and pictures into a model's inputs, with its library's own processor."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import transformers
from PIL import Image

from gatecast_stages.artifact import PROCESSOR, ImageSteps, PictureProcessor, TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.options.samples import ProcessOptions
from gatecast_stages.pytorch.picture_steps import timm_transform
from gatecast_stages.pytorch.transformer.pictures import pixel_values
from gatecast_stages.pytorch.transformer.repo import Repo, find
from gatecast_stages.runner import Array
from gatecast_stages.samples import prepared
from gatecast_stages.samples.fitting import fit
from gatecast_stages.samples.images import ImageReader
from gatecast_stages.samples.listing import Row, list_data
from gatecast_stages.samples.waveforms import read_wav
from gatecast_stages.stage import Job

PAD_TO_MULTIPLE = 8
"""Most texts get some padding, so that a model which has lost its mask gives other outputs."""

_MARKERS = {
    "text": ("tokenizer_config.json",),
    "audio": ("preprocessor_config.json", "processor_config.json"),
}


def run(job: Job[ProcessOptions]) -> None:
    options, feed = job.options, job.feed
    assert feed and feed.path
    if options.processor:
        name = options.processor.removeprefix("hf:")
        repo = find(job, name, _MARKERS[options.kind], options.trust)
    else:
        repo = Repo(str(job.model.path.with_name(PROCESSOR)), None, options.trust)
    if options.pictures:
        encode = partial(_pixels, _picture_processor(repo, options.pictures))
    elif options.kind == "text":
        tokenizer = repo.tokenizer()
        if options.processor:  # A package needs it, and the model does not bring it.
            tokenizer.save_pretrained(job.destination.with_name(PROCESSOR))
        encode = partial(_tokens, tokenizer)
    else:
        encode = partial(_features, repo.load(transformers.AutoFeatureExtractor.from_pretrained))
    rows = list_data(feed.path, feed.labelled).rows

    def samples() -> Iterator[prepared.Sample]:
        for done, row in enumerate(rows, 1):
            arrays = _by_input(encode(row, feed.inputs[0]), feed.inputs)
            yield prepared.Sample(fit(arrays, feed.inputs, row.path), row.label, done)
            job.progress(done, len(rows))

    prepared.write(job.destination.parent, samples())


def _by_input(named: Mapping[str, Array], inputs: Sequence[TensorSpec]) -> list[Array]:
    if len(inputs) == 1 and inputs[0].name not in named:
        return [next(iter(named.values()))]
    if missing := [spec.name for spec in inputs if spec.name not in named]:
        raise InputError(
            f"the model takes {', '.join(missing)}, but its processor gives {', '.join(named)}. "
            "Give the data as an .npz file, or as python:file.py:function"
        )
    return [named[spec.name] for spec in inputs]


def _picture_processor(repo: Repo, named: PictureProcessor) -> Callable[[Image.Image], Array]:
    if named.name.startswith("timm."):
        return timm_transform(named.settings)
    return partial(pixel_values, repo.load(transformers.AutoImageProcessor.from_pretrained))


def _pixels(process: Callable[[Image.Image], Array], row: Row, spec: TensorSpec) -> Any:
    """Processes a picture that our own reader has opened, within its limits and upright."""
    whole = TensorSpec(name=spec.name, dtype="uint8", shape=("height", "width", spec.shape[-3]))
    pixels = ImageReader([whole], ImageSteps()).read(row.path)
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    try:
        return {spec.name: process(picture)}
    except (ValueError, RuntimeError) as error:
        raise InputError(f"the model's own processor cannot prepare {row.path}: {error}") from None


def _tokens(tokenizer: Any, row: Row, spec: TensorSpec) -> Any:
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    length = spec.shape[-1]
    if isinstance(length, str):
        count = len(tokenizer(*row.text, truncation=True)["input_ids"])
        padded = math.ceil(count / PAD_TO_MULTIPLE) * PAD_TO_MULTIPLE
        length = min(padded, tokenizer.model_max_length)
    return tokenizer(
        *row.text,
        truncation=True,
        padding="max_length",
        max_length=length,
        return_token_type_ids=True,
        return_tensors="np",
    )


def _features(extractor: Any, row: Row, spec: TensorSpec) -> Any:
    sound = read_wav(row.path, extractor.sampling_rate).mean(axis=1)
    if len(spec.shape) == 2 and isinstance(length := spec.shape[1], int):  # It takes raw audio.
        sound = np.pad(sound[:length], (0, max(0, length - len(sound))))
    return extractor(sound, sampling_rate=extractor.sampling_rate, return_tensors="np")
