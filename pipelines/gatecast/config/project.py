"""A checked config, with the folder that its paths are relative to."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from gatecast.config.document import Document
from gatecast.config.overrides import StageOptions, apply_override
from gatecast.config.schema import Config, Name
from gatecast_stages.errors import InputError, reading


@dataclass(frozen=True)
class Project:
    config: Config
    document: Document
    folder: Path
    """What the config's paths are relative to."""
    stage_overrides: StageOptions = field(default_factory=dict)
    """From `--set`, by stage id. The planner applies them, since it gives out the ids."""
    source: Path | None = None
    """The config's file, unless the caller named a bare model."""

    def path(self, written: str) -> Path:
        """Finds a path. Windows writes backslashes, and macOS stores an accent apart."""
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
        """Resolves a path of the config's, and refuses it unless it is a file."""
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
    document.data.setdefault("name", as_name(name))
    stage_overrides: StageOptions = {}
    for override in overrides:
        apply_override(document, override, stage_overrides)
    return Project(document.validate(Config, document.data), document, folder, stage_overrides)


def as_name(stem: str) -> str:
    """Turns a file's stem, such as `model (2)`, into a name that suits a folder and a
    deployment."""
    try:
        return TypeAdapter(Name).validate_python(stem)
    except ValidationError:
        words = re.sub(r"[\W_]+", "-", unicodedata.normalize("NFC", stem))
        return words[:100].strip("-") or "model"
