"""Works out what kind of model a config names."""

import re
from dataclasses import replace
from pathlib import Path

from gatecast.config.document import Keys
from gatecast.config.project import Project
from gatecast.planning.steps import Step
from gatecast_stages.catalog import declared
from gatecast_stages.errors import InputError, suggest
from gatecast_stages.source_options import LoadOptions, SourceKeys
from gatecast_stages.stage import Source
from gatecast_stages.user_code import split_reference

_ARCHITECTURES = {"timm": "NAME", "torchvision": "NAME", "hf": "REPO", "python": "file.py:function"}


def load_step(project: Project) -> Step:
    written = project.config.model
    sources = declared(Source)
    source = next((s for s in sources if s.prefix and written.startswith(s.prefix)), None)
    is_path = not source
    if source and source.prefix:
        model = written.removeprefix(source.prefix).strip()
        if source.name == "python":
            check_function(project, model, ("model",))
            source = replace(source, preload=_model_libraries(project, model))
    else:
        source, model = _by_path(project, written), str(project.path(written))
    _check_keys(project, source)
    gate = project.config.gate
    keys = {key: getattr(project.config, key) for key in SourceKeys.model_fields}
    keys |= {"model": model, "is_path": is_path}
    if source.format == "pytorch":
        keys |= {"sizes": gate.dims, "repeatable": gate.outputs != "off"}
    return Step("load", source.stage, LoadOptions(**keys), gate)


def _model_libraries(project: Project, reference: str) -> tuple[str, ...]:
    """The slow imports in the user's file. The worker makes them once, for all of its children."""
    code = project.path(split_reference(reference)[0]).read_bytes()
    imported = re.findall(rb"^\s*(?:import|from) +(timm|torchvision|transformers)\b", code, re.M)
    return tuple(sorted({name.decode() for name in imported}))


def _check_keys(project: Project, source: Source) -> None:
    """A key that this kind of model would ignore is a mistake."""
    config, kind = project.config, source.name
    if config.architecture:
        keys = ("architecture",)
        if source.name != "checkpoint":
            message = '"architecture" is for a file that holds only weights. Remove it'
            raise project.document.error(keys, message)
        kind, colon, name = config.architecture.partition(":")
        if not colon or kind not in _ARCHITECTURES:
            forms = ", ".join(f"{kind}:{rest}" for kind, rest in _ARCHITECTURES.items())
            raise project.document.error(keys, f"write the architecture as one of {forms}")
        if kind == "python":
            check_function(project, name.strip(), keys)
    for key in ("head", "part", "pooling"):
        if getattr(config, key) and kind != "hf":
            raise project.document.error((key,), f'"{key}" is for Hugging Face models. Remove it')


def check_function(project: Project, reference: str, keys: Keys) -> None:
    try:
        file, _ = split_reference(reference)
    except InputError as error:
        raise project.document.error(keys, str(error)) from None
    if not project.path(file).is_file():
        raise project.document.error(keys, missing(project.path(file)))


def _by_path(project: Project, written: str) -> Source:
    path, sources = project.path(written), declared(Source)
    if not path.exists():
        word, colon, _ = written.partition(":")
        prefixes = [source.prefix for source in sources if source.prefix]
        unknown = f'unknown source "{word}:". {suggest(word + colon, prefixes)}'
        raise project.document.error(("model",), unknown if colon else missing(path))
    for source in sources:
        if path.is_dir() and source.marker and (path / source.marker).exists():
            return source
        if path.is_file() and path.suffix.lower() in source.suffixes:
            return source
    known = ", ".join(kind for s in sources for kind in (*s.suffixes, s.marker) if kind)
    raise project.document.error(("model",), f"{path.name} is no kind of model we read: {known}")


def missing(path: Path) -> str:
    return f"{path} does not exist. Paths are relative to the config file"
