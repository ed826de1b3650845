"""Parsed YAML that remembers where each value was written."""

import math
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gatecast.config.parsing import MAX_BYTES, parse_yaml
from gatecast.config.runtime import RuntimeChoices, runtime_keys
from gatecast_stages.errors import InputError, suggest

Keys = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)
Fields = Mapping[str, Any]
"""The keys that may stand in one place, each with its type."""


@dataclass
class Document:
    name: str
    data: Any = None
    origins: dict[Keys, str] = field(default_factory=dict)
    """`file:line`, or the `--set` that gave the value."""

    @classmethod
    def read(cls, path: Path) -> "Document":
        try:
            with path.open("rb") as file:
                return cls.parse(file.read(MAX_BYTES + 1), str(path))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None

    @classmethod
    def parse(cls, text: bytes | str, name: str) -> "Document":
        document = cls(name)
        document.data = document._plain(parse_yaml(text, name), ())
        return document

    def where(self, keys: Keys) -> str:
        prefixes = (keys[:length] for length in range(len(keys), 0, -1))
        return next((self.origins[p] for p in prefixes if p in self.origins), f"{self.name}:1")

    def error(self, keys: Keys, message: str) -> InputError:
        return InputError(f"{self.where(keys)}: {message}")

    def validate(
        self, kind: type[Model], value: object, keys: Keys = (), beside: Fields | None = None
    ) -> Model:
        """Checks a value. `beside` holds the keys of the same place that the caller checks."""
        try:
            return kind.model_validate(value)
        except ValidationError as error:
            # A misspelt key also shows up as a missing one, and is the better thing to hear of.
            first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
            message = _explain(_fields(kind) | dict(beside or {}), first, value)
            raise self.error((*keys, *first["loc"]), message) from None

    def _plain(self, value: Any, keys: Keys) -> Any:
        if isinstance(value, float) and math.isnan(value):
            raise self.error(keys, "NaN is no setting. Write a number")
        if isinstance(value, str) and "\0" in value:
            raise self.error(keys, "this text holds a null character. Remove it")
        if not isinstance(value, dict | list):
            kinds = (bool, int, float, str)
            return next((kind(value) for kind in kinds if isinstance(value, kind)), value)
        lines = getattr(getattr(value, "lc", None), "data", None) or {}
        items = {}
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            place = (*keys, str(key) if isinstance(value, dict) else key)
            line = lines.get(key)  # A merged key has none of its own.
            self.origins[place] = f"{self.name}:{line[0] + 1}" if line else self.where(keys)
            items[place[-1]] = self._plain(item, place)
        return items if isinstance(value, dict) else list(items.values())


def remedy_for_key(key: str, fields: Fields) -> str:
    """Suggests the section that has this key, or else a key that is spelt alike."""
    if sections := list(_sections_with(key, fields)):
        return f'There is one under "{"gate" if "gate" in sections else sections[0]}"'
    return suggest(key, fields)


def _sections_with(key: str, fields: Fields) -> Iterator[str]:
    for name, annotation in fields.items():
        if key in (inner := _fields(annotation)):
            yield name
        yield from (f"{name}.{deeper}" for deeper in _sections_with(key, inner))


def _explain(fields: Fields, error: ErrorDetails, value: Any) -> str:
    path = []
    for part in error["loc"]:  # The rest names a member of a union.
        if isinstance(value, dict) and (part in value or error["type"] == "missing"):
            path.append(str(part))
            value = value.get(part)
        elif isinstance(value, list) and isinstance(part, int) and part < len(value):
            value = value[part]
    key, found = path[-1] if path else "", error["input"]
    match error["type"]:
        case "extra_forbidden":
            return f'unknown key "{key}". {remedy_for_key(key, _fields_at(fields, path[:-1]))}'
        case "missing" if key and isinstance(error["loc"][-1], str):
            return f'"{key}" is missing. Add it'
        case _ if found is None and key:
            return f'"{key}" has no value. Give it one, or remove it'
        case "literal_error":
            choices = error["ctx"]["expected"].split("'")[1::2] or [error["ctx"]["expected"]]
            return f'unknown {key} "{found}". {suggest(str(found), choices)}'
        case "value_error":
            return str(error["ctx"]["error"])
        case "string_pattern_mismatch":
            return f'{key} "{found}" must start with a letter or digit, and hold no slash or sign'
        case "string_type" if not isinstance(found, dict | list):
            return f"{key or 'this'} needs text, not {found!r:.80}. Put it in quotes"
        case "too_short" | "string_too_short":
            return f'"{key}" is empty. Fill it in, or remove it'
        case "model_type" | "dict_type":
            known = _fields_at(fields, path) if error["type"] == "model_type" else {}
            example = f"{{{next(iter(known), 'key')}: value}}"
            return f"{key or 'this'} needs keys and values, as in {example}, not {found!r}"
        case "tuple_type" | "list_type":
            return f"{key} needs a list, as in [{found}]"
    rule = error["msg"].removeprefix("Input ")
    return f"{key or 'this'} {rule[0].lower()}{rule[1:]}, not {found!r:.80}"


def _fields(annotation: Any) -> dict[str, Any]:
    """Gives the fields of a model, or of the models inside a union or a container."""
    annotation = runtime_keys() if annotation is RuntimeChoices else annotation
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return {name: field.annotation for name, field in annotation.model_fields.items()}
    return {k: v for part in typing.get_args(annotation) for k, v in _fields(part).items()}


def _fields_at(fields: Fields, path: list[str]) -> Fields:
    if not path:
        return fields
    annotation = fields.get(path[0])
    by_name = typing.get_origin(annotation) is dict  # Then the next key is the user's own.
    return _fields_at(_fields(annotation), path[2 if by_name else 1 :])
