"""Works out what kind of model a config names."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gatecast.config.document import Keys
from gatecast.config.project import Project, missing
from gatecast.planning.routes import routes
from gatecast.steps import Step
from gatecast_stages.artifact import TensorSpec
from gatecast_stages.catalog import declared, format_named
from gatecast_stages.errors import InputError, check_utf8, suggest
from gatecast_stages.options.load import LoadOptions, SourceKeys
from gatecast_stages.samples.limits import check_inputs
from gatecast_stages.stage import Source
from gatecast_stages.user_code.loading import split_reference

_OPTIONAL_KEYS = [key for key in SourceKeys.model_fields if key not in ("model", "inputs")]
_LFS_POINTER = b"version https://git-lfs"


def load_step(project: Project, goal: str | None = None) -> Step:
    """Plans the loading. Where several sources could read the model, one that leads to the format
    `goal` comes first."""
    config = project.config
    written = config.model
    check_utf8("the folder", project.folder)
    sources = declared(Source)
    if goal:
        sources = tuple(sorted(sources, key=lambda s: next(routes(s.format, goal), None) is None))
    source = next((s for s in sources if s.prefix and written.startswith(s.prefix)), None)
    is_path = not source
    if source and source.prefix:
        model = written.removeprefix(source.prefix).strip()
        if not model:
            raise project.document.error(("model",), f'"{source.prefix}" needs a name after it')
        if source.names_code:
            check_function(project, model, ("model",))
            source = replace(source, preload=_model_libraries(project, model))
    else:
        with project.at("model"):
            source, model = _by_path(project, written, sources), str(project.path(written))
    _check_keys(project, source)
    gate = config.gate
    for name, given in config.inputs.items():
        spec = TensorSpec(name=name, dtype=given.dtype or "float32", shape=given.shape or ())
        with project.at("inputs", name):
            check_inputs([spec], gate.dims)
    keys = {key: getattr(config, key) for key in SourceKeys.model_fields}
    keys |= {"model": model, "is_path": is_path, "trust": config.trusts(written)}
    keys |= {"trust_architecture": config.trusts(config.architecture)}
    if config.custom_objects:
        with project.at("custom_objects"):
            project.file(config.custom_objects)
        keys["custom_objects"] = config.custom_objects.replace("\\", "/")
    if format_named(source.format).from_code:
        keys |= {"sizes": gate.dims, "repeatable": gate.outputs != "off"}
    return Step("load", source.stage, LoadOptions(**keys), gate)


def _model_libraries(project: Project, reference: str) -> tuple[str, ...]:
    """Finds the slow imports in the user's file, which the worker makes for all its children."""
    with project.at("model"):
        code = project.path(split_reference(reference)[0]).read_bytes()
    imported = re.findall(rb"^\s*(?:import|from) +(timm|torchvision|transformers)\b", code, re.M)
    return tuple(sorted({name.decode() for name in imported}))


def _check_keys(project: Project, source: Source) -> None:
    """Refuses a key that this kind of model would ignore."""
    config, accepted = project.config, source.keys
    if config.architecture and "architecture" in accepted:
        accepted += _architecture(project, config.architecture, source.format).keys
    for key in _OPTIONAL_KEYS:
        if getattr(config, key) and key not in accepted:
            raise _not_for_this_source(project, key)
    for name, given in config.inputs.items():
        if given.value is not None and "value" not in accepted:
            raise _not_for_this_source(project, "inputs", name, "value")
    named = [name for name in (config.model, config.architecture, config.data.processor) if name]
    for name in () if isinstance(config.trust, bool) else config.trust:
        if name not in named:
            message = f'"{name}" is no source of this config. {suggest(name, named)}'
            raise project.document.error(("trust",), message)


def _not_for_this_source(project: Project, *keys: str) -> InputError:
    titles = dict.fromkeys(s.title or s.name for s in declared(Source) if keys[-1] in s.keys)
    return project.document.error(keys, f'"{keys[-1]}" is for {", ".join(titles)}. Remove it')


def _architecture(project: Project, written: str, format: str) -> Source:
    """Finds the source that builds the model to which a file of weights belongs."""
    builders = {s.prefix: s for s in declared(Source) if s.prefix and s.format == format}
    for prefix, source in builders.items():
        if written.startswith(prefix):
            if source.names_code:
                check_function(project, written.removeprefix(prefix).strip(), ("architecture",))
            return source
    forms = ", ".join(prefix + source.argument for prefix, source in builders.items())
    raise project.document.error(("architecture",), f"write the architecture as one of {forms}")


def check_function(project: Project, reference: str, keys: Keys) -> None:
    with project.at(*keys):
        project.file(split_reference(reference)[0])


def _by_path(project: Project, written: str, sources: Sequence[Source]) -> Source:
    path = project.path(written)
    if "://" in written and not path.exists():
        raise InputError("a model is not fetched from an address. Download it, or write hf:REPO")
    if code := re.fullmatch(r"([^:]+\.py)(?::(\w+))?", written):
        raise InputError(f"write a model's code as python:{code[1]}:{code[2] or 'FUNCTION'}")
    if not path.exists():
        word, colon, _ = written.partition(":")
        prefixes = [source.prefix for source in sources if source.prefix]
        unknown = f'unknown source "{word}:". {suggest(word + colon, prefixes)}'
        raise InputError(unknown if colon and len(word) > 1 else missing(path))
    # A model that was built may still have its source's files beside it.
    for source in sorted(sources, key=lambda source: format_named(source.format).from_code):
        if path.is_dir() and source.marker and (path / source.marker).exists():
            return source
        if path.is_file() and path.suffix.lower() in source.suffixes:
            with path.open("rb") as file:
                if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                    raise InputError(f"{path.name} is only a Git LFS pointer. Run `git lfs pull`")
            return source
    if path.is_dir():
        raise InputError(_no_model_folder(path, sources))
    suffixes = ", ".join(suffix for source in sources for suffix in source.suffixes)
    raise InputError(f"{path.name} is no kind of model that gatecast reads: {suffixes}")


def _no_model_folder(folder: Path, sources: Sequence[Source]) -> str:
    """Words the error for a folder that is no model. A published version has one inside it."""
    markers = list(dict.fromkeys(source.marker for source in sources if source.marker))
    suffixes = {suffix for source in sources for suffix in source.suffixes}
    inside = [
        path.name
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in suffixes or any(os.path.exists(path / name) for name in markers)
    ]
    remedy = f"Name a model in it, such as {inside[0]}" if inside else "Name a model's file"
    return f"{folder.name} is a folder with no {' or '.join(markers)}, so it is no model. {remedy}"
