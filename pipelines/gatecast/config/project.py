"""Loads a config file, and applies `--set`."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gatecast.config.document import Document, Keys
from gatecast.config.parsing import MAX_DEPTH
from gatecast.config.schema import Config, Name
from gatecast_stages.errors import InputError, reading, suggest


@dataclass(frozen=True)
class Item:
    """One entry of `targets` or `stages`, written as `name` or as `name: {options}`."""

    name: str
    options: dict[str, Any]
    keys: Keys


@dataclass(frozen=True)
class Project:
    config: Config
    document: Document
    folder: Path
    """What the config's paths are relative to."""
    stage_overrides: dict[str, dict[str, Any]] = field(default_factory=dict)
    """From `--set`, by stage id. The planner applies them, since it gives out the ids."""

    def path(self, written: str) -> Path:
        """Windows writes backslashes, and macOS stores an accent apart from its letter."""
        name = os.path.expanduser(written.replace("\\", "/"))
        forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        return self.folder / next((f for f in forms if os.path.exists(self.folder / f)), name)

    @contextmanager
    def at(self, *keys: str | int) -> Iterator[None]:
        """Gives the line of these keys to an error about what they name."""
        try:
            with reading(self.document.name):
                yield
        except InputError as error:
            raise self.document.error(keys, str(error)) from None

    def file(self, written: str) -> Path:
        """Of something that has to be a file."""
        if not (path := self.path(written)).is_file():
            raise InputError(f"{path} is not a file" if path.exists() else missing(path))
        return path


def missing(path: Path) -> str:
    return f"{path} does not exist. Paths are relative to the config file"


def load(path: Path, overrides: Sequence[str] = ()) -> Project:
    return project_of(Document.read(path), path.stem, path.absolute().parent, overrides)


def project_of(
    document: Document, name: str, folder: Path, overrides: Sequence[str] = ()
) -> Project:
    if not isinstance(document.data, dict):
        raise document.error((), "a config needs at least `model:` and `targets:`")
    document.data.setdefault("name", _as_name(name))
    stage_overrides: dict[str, dict[str, Any]] = {}
    for override in overrides:
        _apply(document, override, stage_overrides)
    return Project(document.validate(Config, document.data), document, folder, stage_overrides)


def _as_name(stem: str) -> str:
    """A file may be called anything, as in `model (2).yaml`. A folder and a deployment may not."""
    try:
        return TypeAdapter(Name).validate_python(stem)
    except ValidationError:
        words = re.sub(r"[\W_]+", "-", unicodedata.normalize("NFC", stem))
        return words[:100].strip("-") or "model"


def items_of(document: Document, section: str) -> list[Item]:
    items = []
    for number, entry in enumerate(document.data[section]):
        pairs = list(entry.items()) if isinstance(entry, dict) else [(entry, None)]
        name, options = pairs[0] if len(pairs) == 1 else (None, None)
        if not isinstance(name, str) or not isinstance(options, dict | None):
            message = f"write each of the {section} as `- name` or as `- name: {{key: value}}`"
            raise document.error((section, number), message)
        items.append(Item(name, options or {}, (section, number, name)))
    return items


def _apply(document: Document, override: str, by_stage: dict[str, dict[str, Any]]) -> None:
    origin = f"--set {override}"
    dotted, equals, text = override.partition("=")
    keys: list[Any] = dotted.strip().split(".")
    if not equals or not all(keys):
        raise InputError(f"{origin}: write it as KEY=VALUE, such as gate.threads=2")
    if len(keys) > MAX_DEPTH:
        raise InputError(f"{origin:.80}: keys are nested over {MAX_DEPTH} deep")
    tree, prefix = document.data, list[Any]()
    if keys[1:] and (keys[0] == "stages" or keys[0] not in Config.model_fields):
        tree, prefix, keys = by_stage, ["--set"], keys[keys[0] == "stages" :]
        if not keys[1:]:
            raise InputError(f"{origin}: name an option too, as in stages.quantize.mode=dynamic")
    elif keys[1:] and keys[0] == "targets" and isinstance(tree.get("targets"), list):
        items = {item.name: item for item in items_of(document, "targets")}
        if keys[1] not in items:
            raise InputError(f'{origin}: no target "{keys[1]}". {suggest(keys[1], items)}')
        item = items[keys[1]]
        tree = document.data["targets"][item.keys[1]] = {item.name: item.options}
        prefix, keys = list(item.keys[:2]), keys[1:]
    for depth, key in enumerate(keys[:-1], 1):
        if not isinstance(tree.get(key), dict):
            tree[key] = {}
            document.origins[(*prefix, *keys[:depth])] = origin
        tree = tree[key]
    try:
        tree[keys[-1]] = Document.parse(text, "").data
    except InputError as error:
        raise InputError(f"{origin}: {str(error).partition(': ')[2]}") from None
    place = (*prefix, *keys)
    document.origins = {k: v for k, v in document.origins.items() if k[: len(place)] != place}
    document.origins[place] = origin
