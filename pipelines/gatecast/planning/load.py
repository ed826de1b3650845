"""From what a caller names, a config or a bare model, to a plan."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gatecast.config.document import Document, Keys
from gatecast.config.items import items_of
from gatecast.config.overrides import image_overrides
from gatecast.config.project import project_of
from gatecast.planning.data import GENERATOR
from gatecast.planning.plan import Plan, make_plan
from gatecast.planning.scaling import check_scaling
from gatecast.steps import all_targets
from gatecast_stages.catalog import declared
from gatecast_stages.errors import InputError, suggest
from gatecast_stages.plugins import find_plugins_again
from gatecast_stages.stage import Source

_CONFIG_SUFFIXES = (".yaml", ".yml")
_HUB_MODELS = "For a hub's model, write timm:NAME, torchvision:NAME or hf:REPO"
_FLAGS = {"calibration": "--data", "evaluation": "--evaluation"}


def load(
    config: str | Path,
    overrides: Sequence[str] = (),
    targets: Sequence[str] | None = None,
    *,
    data: str | Path | None = None,
    evaluation: str | Path | None = None,
    image: str | None = None,
) -> Plan:
    """Check a config, or a model written as `model:` is. A bad one raises `InputError`.

    `targets` are those to build. One that a config lists keeps its options. `data` and `evaluation`
    are relative to the working directory, and replace a config's own. `image` names the scaling
    of pixels, as `--image` does.
    """
    find_plugins_again()
    written = os.fspath(config)
    lists = [targets] if isinstance(targets, str) else targets or ()
    wanted = list(dict.fromkeys(name.strip() for names in lists for name in names.split(",")))
    given = {"calibration": data, "evaluation": evaluation}
    samples = {role: os.fspath(path) for role, path in given.items() if path is not None}
    if names_a_model(written):
        document, name, folder = _config_for(written, wanted, overrides), stem_of(written), Path()
    else:
        path = Path(written)
        if path.suffix.lower() not in _CONFIG_SUFFIXES and not os.path.lexists(path):
            raise InputError(f"{written} does not exist. {_HUB_MODELS}")
        document, name, folder = Document.read(path), path.stem, path.parent
        _add_targets(document, wanted)
    _add_data(document, samples, folder)
    overrides = [*overrides, *image_overrides(image)]
    project = project_of(document, name, folder.absolute(), overrides)
    plan = make_plan(
        replace(project, source=None if names_a_model(written) else Path(written).absolute())
    )
    known = [chain.target for chain in plan.chains]
    if unknown := [target for target in wanted if target not in known]:
        choices = dict.fromkeys([*known, *all_targets()])
        raise InputError(f'{written} has no target "{unknown[0]}". {suggest(unknown[0], choices)}')
    plan = replace(plan, chains=tuple(c for c in plan.chains if c.target in (wanted or known)))
    check_scaling(plan)
    return plan


def names_a_model(written: str) -> bool:
    """Tells a model from a config. A file of an unknown kind counts as a config if it is text."""
    path, sources = Path(written), declared(Source)
    if any(source.prefix and written.startswith(source.prefix) for source in sources):
        return True
    if path.suffix.lower() in _CONFIG_SUFFIXES:
        return False
    if path.suffix == ".py" or any(path.suffix.lower() in source.suffixes for source in sources):
        return True
    try:
        with path.open("rb") as file:
            return b"\0" in file.read(4096)
    except IsADirectoryError:
        return True
    except OSError:
        return ":" in written


def stem_of(model: str) -> str:
    """What stands in for the stem of a config, which gives the default name."""
    is_code = model.startswith("python:") and model.count(":") > 1
    if os.path.exists(model):
        path = Path(os.path.abspath(model))
    else:
        path = Path(model.split(":")[-2] if is_code else model.rpartition(":")[2].partition("@")[0])
    return path.stem if is_code or os.path.isfile(path) else path.name


def _config_for(model: str, targets: list[str], overrides: Sequence[str]) -> Document:
    if ":" not in model and not os.path.exists(os.path.expanduser(model)):
        raise InputError(f"{model} does not exist")
    keys = {override.partition("=")[0].strip() for override in overrides}
    if not targets and not keys & {"targets", "stages"}:
        raise InputError(
            f"{model} is no config, so it is taken for a model. Say what to build from it with "
            f"--target: {', '.join(all_targets())}"
        )
    config: dict[str, Any] = {"model": model} | ({"targets": list(targets)} if targets else {})
    origins: dict[Keys, str] = {("targets", n): f"--target {t}" for n, t in enumerate(targets)}
    return Document(model, config, {("model",): "MODEL", **origins})


def _add_targets(document: Document, wanted: list[str]) -> None:
    """Adds the targets that the caller asks for and the config does not list."""
    config = document.data
    if not isinstance(config, dict) or not isinstance(config.get("targets", []), list):
        return  # `project_of` says what is wrong with it.
    listed = [item.label for item in items_of(document, "targets")] if "targets" in config else []
    for name in (name for name in wanted if name not in listed and name in all_targets()):
        config.pop("stages", None)
        config["targets"] = [*config.get("targets", ()), name]
        document.origins["targets", len(config["targets"]) - 1] = f"--target {name}"


def _add_data(document: Document, samples: dict[str, str], folder: Path) -> None:
    """Adds the command line's data to a config, relative to `folder`, since a manifest records what
    the config says."""
    here = os.path.relpath(Path.cwd(), folder.resolve())
    for role, written in samples.items():
        prefix = GENERATOR if written.startswith(GENERATOR) else ""
        path = os.path.expanduser(written.removeprefix(prefix))
        if not prefix and not os.path.exists(path):
            raise InputError(f'{_FLAGS[role]}: "{written}" does not exist')
        if not isinstance(document.data, dict):
            return  # `project_of` says what is wrong with it.
        if isinstance(section := document.data.setdefault("data", {}), dict):
            section[role] = f"{prefix}{Path(here, path)}"
            document.origins["data", role] = _FLAGS[role]
