"""Parsed YAML that remembers where each value was written."""

import math
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gatecast.config.parsing import MAX_BYTES, parse_yaml
from gatecast_stages.errors import InputError, suggest

Keys = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)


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

    def validate(self, kind: type[Model], value: object, keys: Keys = ()) -> Model:
        try:
            return kind.model_validate(value)
        except ValidationError as error:
            # A misspelt key also shows up as a missing one, and is the better thing to hear of.
            first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
            raise self.error((*keys, *first["loc"]), _explain(kind, first, value)) from None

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


def _explain(kind: type[BaseModel], error: ErrorDetails, value: Any) -> str:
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
            return f'unknown key "{key}". {suggest(key, _keys_at(kind, path[:-1]))}'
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
            return f"{key or 'this'} needs keys and values, as in {{key: value}}, not {found!r}"
        case "tuple_type" | "list_type":
            return f"{key} needs a list, as in [{found}]"
    rule = error["msg"].removeprefix("Input ")
    return f"{key or 'this'} {rule[0].lower()}{rule[1:]}, not {found!r:.80}"


def _keys_at(annotation: Any, path: list[str]) -> list[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        if not path:
            return list(fields)
        return _keys_at(fields[path[0]].annotation, path[1:]) if path[0] in fields else []
    rest = path[1:] if typing.get_origin(annotation) is dict else path
    return [key for part in typing.get_args(annotation) for key in _keys_at(part, rest)]
