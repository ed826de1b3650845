"""Applies `--set KEY=VALUE` to a config, before that is checked."""

import json
from typing import Any

from gatecast.config.data import as_image_keys
from gatecast.config.document import Document, Keys
from gatecast.config.items import items_of
from gatecast.config.parsing import MAX_DEPTH
from gatecast.config.schema import Config
from gatecast_stages.errors import InputError, suggest
from gatecast_stages.options.scalings import SCALINGS

StageOptions = dict[str, dict[str, Any]]
"""By stage id."""


def apply_override(document: Document, override: str, by_stage: StageOptions) -> None:
    origin = f"--set {override}"
    dotted, equals, text = override.partition("=")
    keys = dotted.strip().split(".")
    if not equals or not all(keys):
        raise InputError(f"{origin}: write it as KEY=VALUE, such as gate.threads=2")
    if len(keys) > MAX_DEPTH:
        raise InputError(f"{origin:.80}: keys are nested over {MAX_DEPTH} deep")
    tree, place, (*sections, last) = _starting_point(document, by_stage, keys, origin)
    for key in sections:
        place = (*place, key)
        if place == ("data", "image"):  # One more key must not lose the name of the scaling.
            tree[key] = as_image_keys(tree.get(key))
        if not isinstance(tree.get(key), dict):
            tree[key] = {}
            document.origins[place] = origin
        tree = tree[key]
    try:
        tree[last] = Document.parse(text, "").data
    except InputError as error:
        raise InputError(f"{origin}: {str(error).partition(': ')[2]}") from None
    place = (*place, last)
    document.origins = {k: v for k, v in document.origins.items() if k[: len(place)] != place}
    document.origins[place] = origin


def image_overrides(name: str | None) -> list[str]:
    """Spell `--image NAME` as overrides. They replace a config's scaling and keep its sizes."""
    if name is None:
        return []
    if name not in SCALINGS:
        raise InputError(f'--image: unknown scaling "{name}". Choose from: {", ".join(SCALINGS)}')
    keys = SCALINGS[name].steps.model_dump(mode="json", exclude_unset=True)
    return [f"data.image.{key}={json.dumps(value)}" for key, value in keys.items()]


def _starting_point(
    document: Document, by_stage: StageOptions, keys: list[str], origin: str
) -> tuple[dict[str, Any], Keys, list[str]]:
    """The mapping that the keys lead into, its place in the document, and the keys to follow."""
    first, *rest = keys
    if rest and first == "stages":
        if not rest[1:]:
            raise InputError(f"{origin}: name an option too, as in stages.quantize.mode=dynamic")
        return by_stage, ("--set",), rest
    if rest and first not in Config.model_fields:
        return by_stage, ("--set",), keys
    if rest and first == "targets" and isinstance(document.data.get("targets"), list):
        items = {item.label: item for item in items_of(document, "targets")}
        if not (item := items.get(rest[0])):
            raise InputError(f'{origin}: no target "{rest[0]}". {suggest(rest[0], items)}')
        entry = document.data["targets"][item.keys[1]] = {item.name: item.options}
        return entry, item.keys[:2], [item.name, *rest[1:]]
    return document.data, (), keys
