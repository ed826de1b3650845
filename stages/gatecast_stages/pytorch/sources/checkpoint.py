"""A `.pt` file and its like. The suffix does not say what one holds, so this looks inside."""

import re
import shutil
import sys
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from gatecast_stages.errors import InputError, MissingInputsError, untrusted
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.pytorch import saved
from gatecast_stages.pytorch.inputs import declared_inputs
from gatecast_stages.pytorch.sources import program, torchscript
from gatecast_stages.pytorch.sources.screening import members
from gatecast_stages.stage import Job, Product
from gatecast_stages.user_code.reads import digests_of, recording_reads

PICKLE = "module.pt"

Weights = dict[str, torch.Tensor]

_HOLDERS = ("state_dict", "model_state_dict", "model", "module", "net", "weights")
_WRAPPERS = re.compile(r"(?<![^.])_orig_mod\.")


def load(job: Job[LoadOptions]) -> Product:
    path = Path(job.options.model)
    inside = {name for name, _ in members(path, path.name)} if zipfile.is_zipfile(path) else set()
    if inside & {"archive_format", "constants.pkl"} and job.options.architecture:
        raise InputError(f"{path.name} holds its own architecture. Remove `architecture`")
    if "archive_format" in inside:
        return program.load(job)
    if "constants.pkl" in inside:
        return saved.finish_loading(job, torchscript.open_file(job, path))
    reads: set[Path] = set()
    with recording_reads(reads):
        content = _unwrapped(_read(path, job.options.trust))
    if isinstance(content, torch.nn.Module) and not job.options.architecture:
        job.reads.update(reads)
        shutil.copyfile(path, job.destination.with_name(PICKLE))
        inputs, passing = declared_inputs(content, job.options.inputs)
        blueprint = saved.Blueprint(
            rebuild=f"{__name__}:rebuild",
            passing=passing,
            needs_weights=False,
            code=digests_of(reads),
        )
        return saved.finish_loading(job, saved.Origin(content.float(), blueprint, inputs))
    return _with_architecture(job, path.name, _weights(content, path.name))


def rebuild(folder: Path) -> torch.nn.Module:
    """Unpickles the stored module. Only a trusted file gets as far as this."""
    module: torch.nn.Module = _unwrapped(_read(folder / PICKLE, trust=True)).float()
    return module


def _read(path: Path, trust: bool) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        if trust:  # A pickle names the modules of its classes, which are the project's.
            sys.path.insert(0, str(Path.cwd()))
            sys.dont_write_bytecode = True
        return torch.load(path, map_location="cpu", weights_only=not trust)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{path.name} needs the code of its classes, in the config's folder or in "
            f"`requirements`: {error}"
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # Bytes that are no pickle fail in whatever way they happen to.
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise untrusted(path.name, f"holds a pickled {found[1]}") from None
        raise InputError(f"{path.name} is cut short, or is not a PyTorch file") from error


def _unwrapped(content: Any) -> Any:
    """Finds the model, which a training checkpoint keeps beside its optimizer."""
    while isinstance(content, Mapping):
        held = (content.get(key) for key in _HOLDERS)
        inner = next((item for item in held if isinstance(item, Mapping | torch.nn.Module)), None)
        if inner is None:
            break
        content = inner
    return content


def _weights(content: Any, name: str) -> Weights:
    content = content.state_dict() if isinstance(content, torch.nn.Module) else content
    items = content.items() if isinstance(content, Mapping) else ()
    weights = {_WRAPPERS.sub("", str(k)): v for k, v in items if isinstance(v, torch.Tensor)}
    if not weights:
        raise InputError(f"{name} holds no model, and no state dict under {', '.join(_HOLDERS)}")
    return weights


def _with_architecture(job: Job[LoadOptions], name: str, weights: Weights) -> Product:
    if not job.options.architecture:
        raise MissingInputsError(
            f"{name} holds only weights ({', '.join(list(weights)[:2])} and so on). "
            "Say in the config what they belong to:\n"
            "architecture: python:model.py:build   # or timm:NAME, torchvision:NAME, hf:REPO\n"
            "inputs:                               # for python: only\n"
            "  x: {shape: [1, 3, 224, 224], dtype: float32}"
        )
    kind, _, rest = job.options.architecture.partition(":")
    source = import_module(f"{__package__}.{kind}")  # Only this one, since each takes seconds.
    trust = job.options.trust_architecture
    job = replace(job, options=job.options.model_copy(update={"trust": trust}))
    origin = source.architecture(job, rest.strip(), None)
    target = getattr(origin.module, "weighted", origin.module)
    weights = _without_prefix(weights, target.state_dict(), name)
    spare = getattr(source, "TRAINING_HEADS", ())
    weights = {key: value for key, value in weights.items() if not key.startswith(spare)}
    if kind != "python" and (classes := _classes(weights, target.state_dict())):
        origin = source.architecture(job, rest.strip(), classes)
        target = getattr(origin.module, "weighted", origin.module)
    if problem := _mismatch(weights, target.state_dict(keep_vars=True)):
        raise InputError(f"{name} does not fit {job.options.architecture}: {problem}")
    target.load_state_dict(weights, strict=False)
    blueprint = origin.blueprint.model_copy(update={"needs_weights": True})
    return saved.finish_loading(job, replace(origin, blueprint=blueprint))


def _without_prefix(weights: Weights, own: Weights, name: str) -> Weights:
    """Strips the name under which DataParallel or a training framework has put the model."""
    prefixes = {"", *(".".join(key.split(".")[:n]) + "." for key in weights for n in (1, 2))}
    fits = {prefix: sum(prefix + key in weights for key in own) for prefix in sorted(prefixes)}
    most = max(fits.values())
    tied = [prefix for prefix, fit in fits.items() if fit == most] if most else [""]
    # A copy beside the model, such as its moving average, has a name that is no holder's.
    best, *rivals = [p for p in tied if set(p.split(".")) <= {"", *_HOLDERS}] or tied
    found = {key.removeprefix(best): v for key, v in weights.items() if key.startswith(best)}
    for rival in rivals:
        if not all(torch.equal(v, weights.get(rival + key, v)) for key, v in found.items()):
            raise InputError(
                f'{name} holds two sets of weights that fit, under "{best}" and "{rival}". '
                "Save the one to convert in a file of its own"
            )
    return found


def _classes(weights: Weights, own: Weights) -> int | None:
    """Finds the number of classes, where fine-tuning has changed that and nothing else."""
    differing = [key for key in own if key in weights and weights[key].shape != own[key].shape]
    counts = {len(weights[key]) for key in differing if weights[key].ndim}
    return counts.pop() if len(counts) == 1 else None


def _mismatch(weights: Weights, own: Weights) -> str:
    tied = {id(own[key]) for key in own if key in weights}  # safetensors keeps one of each.
    missing = [key for key in own if id(own[key]) not in tied and "num_batches_tracked" not in key]
    spare = [key for key in weights if key not in own and not key.endswith("position_ids")]
    reshaped = [
        f"{key} ({list(weights[key].shape)}, not {list(own[key].shape)})"
        for key in own
        if key in weights and weights[key].shape != own[key].shape
    ]
    problems = (("lacks", missing), ("has the extra", spare), ("has another shape for", reshaped))
    return "; ".join(f"it {verb} {_first_few(keys)}" for verb, keys in problems if keys)


def _first_few(keys: list[str]) -> str:
    return ", ".join(keys[:2]) + (f" and {len(keys) - 2} more" if keys[2:] else "")
