"""Loads a whole `hf:` model, and has onnxruntime-genai's own builder write its float graphs."""

import inspect
import json
import re
from pathlib import Path
from typing import Any

import onnxruntime_genai as og
import transformers
from onnxruntime_genai.models import builder

from gatecast_stages.errors import InputError, StageError, reason_of
from gatecast_stages.genai import pretrained
from gatecast_stages.genai.folder import CONFIG
from gatecast_stages.genai.generating import PROMPTS, TRAITS, Architecture, tokens_of
from gatecast_stages.options import Options
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.pytorch.sources import hf
from gatecast_stages.pytorch.transformer.repo import Repo
from gatecast_stages.stage import Job, Product

_WHISPER = "WhisperForConditionalGeneration"
_LANGUAGE_MODEL = "ForCausalLM"
_OUT_OF_REACH = ("Phi3V", "Phi4MM", "PhiMoE", "VideoChatFlashQwen")
"""The builder makes these only for CUDA, or as one part of a model that also sees."""
_DROPPED = ("repetition_penalty", "no_repeat_ngram_size")
"""The builder of 0.18 looks for these in the model's config, which no longer has them."""
_TEXTS = (*PROMPTS, "In 2024, Zoë didn't pay $3.50 in 東京.\nWhy?")


def load(job: Job[LoadOptions]) -> Product:
    if job.options.inputs:
        raise InputError("a model that generates takes any number of tokens. Remove `inputs`")
    repo, kind, config = hf.open_repo(job, job.options.model)
    _check_buildable(repo, config)
    folder = job.destination.with_name(pretrained.FOLDER)
    repo.tokenizer().save_pretrained(folder)
    whole = hf.with_weights(repo, kind, config)
    whole.save_pretrained(folder)
    speech = config.architectures[0] == _WHISPER
    architecture = Architecture(
        vocabulary=config.vocab_size,
        context=config.max_target_positions if speech else config.max_position_embeddings,
        ends=tokens_of(config.eos_token_id, whole.generation_config.eos_token_id),
        mels=config.num_mel_bins if speech else None,
    )
    saved = pretrained.Pretrained(kind=kind, trust=repo.trust, architecture=architecture)
    job.destination.write_text(saved.model_dump_json(), "utf-8")
    return Product(traits=TRAITS)


def export(job: Job[Options]) -> None:
    source, saved = job.model.path.with_name(pretrained.FOLDER), pretrained.read(job.model.path)
    arguments = (None, str(source), str(job.destination), "fp32", "cpu", str(job.scratch))
    extra = ["hf_token=false", f"hf_remote={str(saved.trust).lower()}"]
    builder.create_model(*arguments, **builder.parse_extra_options(*arguments, extra))
    repo = Repo(str(source), None, saved.trust)
    _keep_settings(repo.load(transformers.GenerationConfig.from_pretrained), job.destination)
    _check_tokenizer(repo.tokenizer(), job.destination)


def _keep_settings(own: Any, folder: Path) -> None:
    config = json.loads((folder / CONFIG).read_bytes())
    config["search"] |= {key: value for key in _DROPPED if (value := getattr(own, key, None))}
    (folder / CONFIG).write_text(json.dumps(config, indent=4), "utf-8")


def _check_buildable(repo: Repo, config: Any) -> None:
    """Refuses a model before its weights are fetched. The builder has no list to ask."""
    named = re.findall(r'architectures\[0\] == "(\w+)"', inspect.getsource(builder))
    whole = {name for name in named if name.endswith(_LANGUAGE_MODEL) or name == _WHISPER}
    known = sorted(whole - {name + _LANGUAGE_MODEL for name in _OUT_OF_REACH})
    if (own := next(iter(config.architectures or ()), config.model_type)) not in known:
        families = (name.partition("For")[0] for name in known)
        raise InputError(
            f"{repo.name} is a {own}, which the genai targets cannot build. With "
            f"onnxruntime-genai {og.__version__} they build {', '.join(families)}. To build it "
            "without a cache, run again with --target best --set targets.best.among=onnx"
        )
    if getattr(config, "quantization_config", None):
        raise InputError(f"{repo.name} is already quantized. Start from its float weights")


def _check_tokenizer(own: Any, folder: Path) -> None:
    """The runtime has a tokenizer and a template engine of its own, and the gate compares the
    models on tokens."""
    chat = [{"role": "user", "content": PROMPTS[0]}]
    try:
        theirs = og.Tokenizer(og.Model(str(folder)))
        prompt = own.chat_template and theirs.apply_chat_template(json.dumps(chat))
        found = {text: theirs.encode(text).tolist() for text in filter(None, (*_TEXTS, prompt))}
    except RuntimeError as error:
        reason = reason_of(error)
        raise StageError(f"onnxruntime-genai cannot use what it has built: {reason}") from None
    if own.chat_template:
        wanted = own.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        if prompt != wanted:
            raise StageError(
                f"onnxruntime-genai fills in the chat template as {prompt!r}, and transformers as "
                f"{wanted!r}. Simplify the template, or choose an onnx target"
            )
    for text, tokens in found.items():
        if tokens not in (own.encode(text, add_special_tokens=flag) for flag in (False, True)):
            raise StageError(
                f"onnxruntime-genai splits {text!r} into other tokens than the model's own "
                "tokenizer does, so it would answer wrongly. Choose an onnx target, or report it"
            )
