"""Keeps two models apart whose default names are the same, such as two `model.onnx` files."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from pydantic import ValidationError

from gatecast.config.project import Project, as_name
from gatecast.storage.volume import Volume
from gatecast_stages.frozen import Frozen

_OWNER = "reports/owner.json"
_CODE = "python:"


class _Owner(Frozen):
    """Whose a name is. Paths are relative to the output, so that a project can be moved."""

    config: str | None
    model: str | None
    """The model's file, or the file of its code."""
    reference: str
    """A hub model's name, or the function that builds the model."""

    def is_other_than(self, new: "_Owner", base: Path) -> bool:
        """Whether it is another model that is still there. One that has gone was moved."""
        same_model = (self.model, self.reference) == (new.model, new.reference)
        if same_model or (self.config and self.config == new.config):
            return False
        return all((base / path).exists() for path in filter(None, (self.config, self.model)))


def claimed_name(project: Project, output: Volume) -> str:
    """Gives the name to publish under. A name that the user wrote is taken at its word."""
    if ("name",) in project.document.origins:
        return project.config.name
    base = (output.path("") or Path()).resolve()
    new = _owner(project, base)
    with output.locked(""):
        for name in _names(project):
            old = None
            with suppress(ValidationError):
                old = _Owner.model_validate_json(output.read(f"{name}/{_OWNER}") or b"")
            if not (old and old.is_other_than(new, base)):
                break
        if not old or not old.config or new.config:
            output.write(f"{name}/{_OWNER}", new.model_dump_json())
    return name


def _owner(project: Project, base: Path) -> _Owner:
    path, reference = _located(project)
    config, model = (
        p and os.path.relpath(_in_real_folder(p), base) for p in (project.source, path)
    )
    return _Owner(config=config, model=model, reference=reference)


def _in_real_folder(path: Path) -> Path:
    """Resolves the folder alone, since a file may be a link to the newest of many versions."""
    path = Path(os.path.abspath(path))
    return path.parent.resolve() / path.name


def _located(project: Project) -> tuple[Path | None, str]:
    written = project.config.model
    if (path := project.path(written)).exists():
        return path, ""
    if written.startswith(_CODE):
        file, _, function = written.removeprefix(_CODE).rpartition(":")
        return project.path(file), function
    return None, written.partition("@")[0]


def _names(project: Project) -> Iterator[str]:
    """Yields the default name, then one that also says where the model is, then numbered ones."""
    yield (name := project.config.name)
    path, reference = _located(project)
    if place := project.source or (None if reference else path):
        longer = f"{_in_real_folder(place).parent.name}-{name}"
    else:
        longer = f"{name}-{reference}" if path else reference
    yield (longer := as_name(longer)[:90])
    yield from (f"{longer}-{number}" for number in count(2))
