"""The JSON Schema that lets an editor complete and check a config."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from gatecast.config.schema import Config
from gatecast.planning.steps import StepHead, options_by_kind
from gatecast.planning.targets import built_in_targets


def json_schema() -> dict[str, Any]:
    kinds = options_by_kind()
    models: dict[type[BaseModel], None] = dict.fromkeys([Config, StepHead, *kinds.values()])
    definitions = models_json_schema([(model, "validation") for model in models])[1]["$defs"]
    schema: dict[str, Any] = definitions.pop(Config.__name__)
    head = definitions.pop(StepHead.__name__)["properties"]
    stages = {}
    for kind, options in kinds.items():
        own = definitions[options.__name__]
        stages[kind] = {**own, "properties": {**own["properties"], **head}}
    targets = {}
    for name, target in built_in_targets().items():
        used = {
            kind: stages[kind] for kind in ("export", "convert", *target.kinds) if kind in kinds
        }
        flat = {key: value for stage in used.values() for key, value in stage["properties"].items()}
        nested = {kind: {"$ref": f"#/$defs/stage-{kind}"} for kind in used}
        shared = {key: value for key, value in flat.items() if key not in ("id", "to")}
        targets[name] = {"type": "object", "additionalProperties": False, "properties": {
            **{key: _reference(used, key) for key in shared}, **nested,
        }}  # fmt: skip
    for options in set(kinds.values()):
        del definitions[options.__name__]
    definitions |= {f"stage-{kind}": stage for kind, stage in stages.items()}
    references = {kind: {"$ref": f"#/$defs/stage-{kind}"} for kind in stages}
    for section, choices in (("stages", references), ("targets", targets)):
        schema["properties"][section] = _list_of(choices, schema["properties"][section])
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "gatecast config",
        "required": ["model"],
        "oneOf": [{"required": ["targets"]}, {"required": ["stages"]}],
        "$defs": definitions,
    }


def _reference(stages: dict[str, Any], key: str) -> dict[str, str]:
    kind = next(kind for kind, stage in stages.items() if key in stage["properties"])
    return {"$ref": f"#/$defs/stage-{kind}/properties/{key}"}


def _list_of(choices: dict[str, Any], original: dict[str, Any]) -> dict[str, Any]:
    with_options = {
        "type": "object",
        "properties": {name: {"anyOf": [s, {"type": "null"}]} for name, s in choices.items()},
        "additionalProperties": False,
        "minProperties": 1,
        "maxProperties": 1,
    }
    return {
        "description": original["description"],
        "type": "array",
        "minItems": 1,
        "items": {"anyOf": [{"enum": list(choices)}, with_options]},
    }
