"""`hf:REPO`, `hf:REPO@REVISION`, or a folder that transformers saved."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
import transformers.modeling_utils  # So that a worker imports it once, and not each child.

from gatecast_stages.errors import InputError, MissingInputsError, suggest
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.pytorch import saved
from gatecast_stages.pytorch.transformer.decoder import Decoder, has_two_halves
from gatecast_stages.pytorch.transformer.interface import interface_of
from gatecast_stages.pytorch.transformer.missing_weights import refuse_missing, unread, zero_missing
from gatecast_stages.pytorch.transformer.output_kinds import kinds_of
from gatecast_stages.pytorch.transformer.pooling import pool, pooling_of
from gatecast_stages.pytorch.transformer.repo import Repo, find
from gatecast_stages.sources.containment import leads_outside
from gatecast_stages.stage import Job, Product

_FOLDER = "transformers"
_AUTO = "AutoModelFor"
_MANY_ANSWERS = ("TokenClassification", "ObjectDetection")
"""The heads that score classes for each token or box."""
_NO_CACHE = (
    "this target has no key-value cache, so each new token costs a run over the whole text. To "
    "generate, build genai, genai-int8 or genai-int4, if onnxruntime-genai has this architecture"
)

# Eager attention is made of ops that every converter knows.
_SETTINGS = {"attn_implementation": "eager", "dtype": torch.float32}


class Served(torch.nn.Module):
    """The chosen part of a model, without the caches that only generation needs."""

    def __init__(self, whole: Any, part: str | None, pooling: str | None, normalise: bool) -> None:
        super().__init__()
        whole.config.use_cache = False
        if hasattr(whole.config, "use_mems_eval"):  # XLNet's word for its cache.
            whole.config.use_mems_eval = False
        self.weighted = whole
        self._path, self._pooling, self._normalise = _path_of(whole, part), pooling, normalise

    def chosen(self) -> Any:
        if self._path.endswith(".decoder") and has_two_halves(self.weighted):
            return Decoder(self.weighted)
        return self.get_submodule(self._path)

    def forward(self, **inputs: torch.Tensor) -> Any:
        result = self.chosen()(**inputs)
        if not self._pooling:
            return result
        mask = inputs.get("attention_mask")
        return {"sentence_embedding": pool(result[0], mask, self._pooling, self._normalise)}


def load(job: Job[LoadOptions]) -> Product:
    repo, kind, config = open_repo(job, job.options.model)
    whole, missing, unused = _pretrained(repo, kind, config)
    options = job.options
    chosen = options.head or options.part or type(whole).__name__ in (config.architectures or ())
    if unused and kind == "AutoModel" and not (chosen or pooling_of(repo, options.pooling)[0]):
        raise InputError(
            f"{repo.name} does not name a class that transformers has, and {type(whole).__name__} "
            f"would leave out its {', '.join(unused[:2])}. Set `head` to its task, or to `none`"
        )
    origin = _origin(job, repo, kind, whole)
    zero_missing(whole, missing)
    whole.save_pretrained(job.destination.with_name(_FOLDER))
    blueprint = origin.blueprint.model_copy(update={"needs_weights": False})
    with unread(repo.name, whole, missing):
        product = saved.finish_loading(job, replace(origin, blueprint=blueprint))
    decodes = whole.can_generate() and any(s.name.endswith("input_ids") for s in origin.inputs)
    cacheless = decodes and options.part != "encoder" and not origin.blueprint.arguments["pooling"]
    return product.model_copy(update={"warnings": (_NO_CACHE,)}) if cacheless else product


def with_weights(repo: Repo, kind: str, config: Any) -> Any:
    """Loads a model that lacks no weight."""
    whole, missing, _ = _pretrained(repo, kind, config)
    refuse_missing(repo.name, whole, missing)
    return whole


def _pretrained(repo: Repo, kind: str, config: Any) -> tuple[Any, list[str], list[str]]:
    """Loads a model in float32. Also names the weights that are missing, and those left over."""
    try:
        whole, report = repo.load(
            getattr(transformers, kind).from_pretrained,
            config=config,
            output_loading_info=True,
            **_SETTINGS,
        )
    except (pickle.UnpicklingError, EOFError):
        raise InputError(
            f"the weights of {repo.name} are cut short, or hold pickled objects"
        ) from None
    missing = sorted(report["missing_keys"])
    if missing and all(key.startswith("pooler.") for key in missing):
        whole.pooler = None  # Models trained on masked words have none, and need none.
        missing = []
    return whole, missing, sorted(report["unexpected_keys"])


def architecture(job: Job[LoadOptions], name: str, classes: int | None) -> saved.Origin:
    repo, kind, config = open_repo(job, name)
    if classes:
        config.num_labels = classes
    config.save_pretrained(job.destination.with_name(_FOLDER))
    return _origin(job, repo, kind, _untrained(kind, config, repo.trust))


def rebuild(folder: Path, kind: str, trust: bool, pooler: bool, **served: Any) -> torch.nn.Module:
    repo = Repo(str(folder / _FOLDER), None, trust)
    if any(Path(repo.name).glob("*.safetensors")):
        whole = repo.load(getattr(transformers, kind).from_pretrained, **_SETTINGS)
    else:
        whole = _untrained(kind, repo.load(transformers.AutoConfig.from_pretrained), trust)
    if not pooler and hasattr(whole, "pooler"):
        whole.pooler = None
    return Served(whole, **served)


def _path_of(whole: Any, part: str | None) -> str:
    """Finds a part, which is named from the whole model or from the model under its head."""
    modules = dict(whole.named_modules())
    for path in (part or "", f"{whole.base_model_prefix}.{part}"):
        if path in modules:
            return f"weighted.{path}".rstrip(".")
    parts = (name for owner in (whole, whole.base_model) for name, _ in owner.named_children())
    raise InputError(f'the model has no part "{part}". {suggest(str(part), parts)}')


def _untrained(kind: str, config: Any, trust: bool) -> Any:
    if kind.startswith("Auto"):
        return getattr(transformers, kind).from_config(config, trust_remote_code=trust, **_SETTINGS)
    return getattr(transformers, kind)._from_config(config, **_SETTINGS)


def _check_shards(repo: Repo) -> None:
    """Refuses shards outside the folder, since transformers follows an index's names anywhere."""
    for index in () if repo.commit else Path(repo.name).glob("*.index.json"):
        content = repo.json(index.name)
        shards = content.get("weight_map") if isinstance(content, dict) else None
        for shard in shards.values() if isinstance(shards, dict) else ():
            if leads_outside(str(shard)):
                raise InputError(f"{index} names {shard}, which lies outside its folder")


def open_repo(job: Job[LoadOptions], name: str) -> tuple[Repo, str, Any]:
    """The repo, the name of the class that loads it, and its configuration."""
    options = job.options
    repo = find(job, name, ["config.json"], options.trust)
    _check_shards(repo)
    if not isinstance(repo.json("config.json"), dict):
        raise InputError(f"{repo.name} has no config.json with the keys of a model")
    config = repo.load(transformers.AutoConfig.from_pretrained)
    if config.model_type == "timm_wrapper" and config.model_args:
        config.model_args.pop("num_classes", None)  # transformers 5.27 would pass it twice.
    if config.model_type == "timm_wrapper" and not options.head:  # timm's repos name no class.
        headless = config.architectures == ["TimmWrapperModel"] or not config.num_labels
        return repo, "AutoModel" if headless else f"{_AUTO}ImageClassification", config
    if options.head == "none" or (not options.head and pooling_of(repo, options.pooling)[0]):
        return repo, "AutoModel", config
    if options.head:
        heads = {n.removeprefix(_AUTO).lower(): n for n in dir(transformers) if n.startswith(_AUTO)}
        if not (kind := heads.get(options.head.lower().replace("-", "").replace("_", ""))):
            raise InputError(f'unknown head "{options.head}". {suggest(options.head, heads)}')
        return repo, kind, config
    own = next(iter(config.architectures or ()), "")
    remote = (k for k, v in getattr(config, "auto_map", {}).items() if str(v).endswith(f".{own}"))
    if repo.trust and (kind := next(remote, None)):
        return repo, kind, config
    found = getattr(transformers, own, None)
    is_model = isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)
    return repo, own if is_model else "AutoModel", config


def _classes(whole: Any) -> tuple[str, ...]:
    """Names each score. DETR and its like have one more, for a box that holds nothing."""
    known = whole.config.id2label
    names = tuple(str(known[index]) for index in sorted(known))
    head = getattr(whole, "class_labels_classifier", None)
    layers = [m for m in (head.modules() if head else ()) if isinstance(m, torch.nn.Linear)]
    return (*names, "no object") if layers and layers[-1].out_features > len(names) else names


def _origin(job: Job[LoadOptions], repo: Repo, kind: str, whole: Any) -> saved.Origin:
    options, config = job.options, whole.config
    pooling, normalise = pooling_of(repo, options.pooling or ("none" if options.head else None))
    served: dict[str, Any] = {"part": options.part, "pooling": pooling, "normalise": normalise}
    module = Served(whole, **served)
    chosen = module.chosen()
    if has_two_halves(chosen) and "decoder_input_ids" not in options.inputs:
        raise MissingInputsError(
            f"{repo.name} has an encoder and a decoder, which run apart. The genai targets build "
            "Whisper whole. For other targets, choose in the config:\npart: encoder"
        )
    inputs, traits = interface_of(job, repo, chosen, embeds=bool(pooling))
    name = type(whole).__name__
    scores = name.endswith("Classification") and "Token" not in name and config.num_labels > 1
    classifier = scores and not options.part and not pooling
    names_them = classifier or (name.endswith(_MANY_ANSWERS) and not options.part and not pooling)
    classes = _classes(whole) if names_them else ()
    arguments = {
        "kind": kind,
        "trust": repo.trust,
        "pooler": getattr(whole, "pooler", 0) is not None,
    }
    blueprint = saved.Blueprint(
        rebuild=f"{__name__}:rebuild", arguments=arguments | served, passing="keyword"
    )
    said = {"classifier": classifier, "classes": classes, "kinds": kinds_of(name, config)}
    traits = traits.model_copy(update=said)
    return saved.Origin(module, blueprint, inputs, traits)
