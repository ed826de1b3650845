"""What a transformers model takes, and how data becomes that."""

import inspect
import sys
from collections.abc import Mapping
from typing import Any, Literal

import transformers

from gatecast_stages.artifact import PROCESSOR, Dim, TensorSpec, Traits
from gatecast_stages.errors import InputError, MissingInputsError, suggest
from gatecast_stages.options.load import InputOverride, LoadOptions
from gatecast_stages.pytorch.transformer.decoder import Decoder
from gatecast_stages.pytorch.transformer.pictures import picture_input
from gatecast_stages.pytorch.transformer.repo import Repo
from gatecast_stages.stage import Job

CLIP_SECONDS = 5
"""The default length of raw audio. A free length would be measured at sizes too short to run."""

_TOKENS = ("input_ids", "attention_mask", "token_type_ids")


def interface_of(
    job: Job[LoadOptions], repo: Repo, model: Any, embeds: bool
) -> tuple[tuple[TensorSpec, ...], Traits]:
    """Finds the inputs and traits, and saves the processor for the data to be read with."""
    overrides, folder = job.options.inputs, job.destination.parent
    parameters = inspect.signature(model.forward).parameters
    if isinstance(model, Decoder):
        return _overridden(model.shapes(), overrides, [*parameters]), Traits()
    shapes: dict[str, tuple[Dim, ...]] = {}
    processor: Any = None
    kind: Literal["text", "audio"] | None = None
    traits = Traits()
    if "pixel_values" in parameters:
        vision = getattr(model.config, "vision_config", model.config)
        given = overrides.get("pixel_values", InputOverride()).shape
        shapes["pixel_values"], traits = picture_input(repo, vision, given, folder, job.scratch)
    if name := next((n for n in ("input_features", "input_values") if n in parameters), None):
        processor, kind = repo.load(transformers.AutoFeatureExtractor.from_pretrained), "audio"
        silence = [0.0] * CLIP_SECONDS * processor.sampling_rate
        features = processor(silence, sampling_rate=processor.sampling_rate, return_tensors="np")
        shapes[name] = features[name].shape
    elif "input_ids" in parameters:
        processor, kind = _tokenizer(repo, model.config, embeds), "text"
        names = processor.model_input_names if processor else _TOKENS[:2]
        shapes |= {n: ("batch", "sequence") for n in _TOKENS if n in names and n in parameters}
    if processor:
        processor.save_pretrained(folder / PROCESSOR)
    inputs = _overridden(shapes, overrides, [*parameters])
    return inputs, traits.model_copy(update={"processor": kind if processor else None})


def _overridden(
    shapes: dict[str, tuple[Dim, ...]], overrides: Mapping[str, InputOverride], known: list[str]
) -> tuple[TensorSpec, ...]:
    """Applies the config's shapes. Token inputs have one shape, so giving one is enough."""
    for name, override in overrides.items():
        if name not in known or (name not in shapes and override.shape is None):
            raise InputError(f'the model has no input "{name}". {suggest(name, shapes or known)}')
        if override.shape is not None:
            alike = [n for n in _TOKENS if n in shapes and n not in overrides and name in _TOKENS]
            shapes |= dict.fromkeys([name, *alike], override.shape)
    if not shapes:
        raise MissingInputsError(
            "the model does not take text, pictures or audio. Add each input to the config:\n"
            f"inputs:\n  {known[0]}: {{shape: [1, 16], dtype: float32}}"
        )
    return tuple(
        TensorSpec(
            name=name,
            dtype=overrides.get(name, InputOverride()).dtype
            or ("int64" if name.endswith(("_ids", "_mask")) else "float32"),
            shape=shape,
        )
        for name, shape in shapes.items()
    )


def _tokenizer(repo: Repo, config: Any, embeds: bool) -> Any:
    if not (repo.json("tokenizer_config.json") or repo.json("tokenizer.json")):
        return None
    tokenizer = repo.tokenizer()
    embedder = repo.json("sentence_bert_config.json") if embeds else None
    limits = (
        tokenizer.model_max_length,
        (embedder or {}).get("max_seq_length"),
        getattr(config, "max_position_embeddings", None),
    )
    # A model with relative positions, such as XLNet, has no limit and writes that as -1.
    tokenizer.model_max_length = min((n for n in limits if n and n > 0), default=sys.maxsize)
    return tokenizer
