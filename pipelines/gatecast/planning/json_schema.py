"""The JSON Schema that lets an editor complete and check a config."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from gatecast.config.gate_settings import GateSettings
from gatecast.config.schema import NAME_PATTERN, Config
from gatecast.planning.drafts import stages_of
from gatecast.planning.entrants import BestOptions
from gatecast.repairs import all_repairs
from gatecast.steps import BEST, StepHead, all_stages, all_targets
from gatecast_stages.catalog import declared
from gatecast_stages.stage import CONVERSIONS, Format, Stage, Target

Schema = dict[str, Any]
_AS = "The name under which this target is published, so that it can be listed more than once."


def json_schema() -> Schema:
    stages = all_stages()
    models: list[type[BaseModel]] = [Config, StepHead, *dict.fromkeys(s.options for s in stages)]
    references, found = models_json_schema([(model, "validation") for model in models])
    definitions: Schema = found["$defs"]
    own = {
        model: definitions.pop(reference["$ref"].rpartition("/")[2])
        for (model, _), reference in references.items()
    }
    names = {"type": "array", "items": {"enum": sorted({r.name for r in all_repairs()})}}
    definitions[GateSettings.__name__]["properties"]["repairs"]["anyOf"] = [names, {"type": "null"}]
    head, entries = own[StepHead]["properties"], {}
    for kind in dict.fromkeys(stage.kind for stage in stages):
        alike = _doing([kind], stages)
        options = definitions[f"options-{kind}"] = _merged([own[s.options] for s in alike], head)
        first = min((s for s in stages if s.kind == kind), key=lambda s: s.via is not None)
        options["description"] = own[first.options].get("description", kind)
        entries[kind] = _stage(kind, options, head, alike)
    targets = {name: _target(t, definitions, head) for name, t in all_targets().items()}
    config = own[Config]
    for section, choices in (("stages", entries), ("targets", targets)):
        config["properties"][section] = _list_of(choices, config["properties"][section])
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **config,
        "title": "gatecast config",
        "required": ["model"],
        "oneOf": [{"required": ["targets"]}, {"required": ["stages"]}],
        "$defs": definitions,
    }


def _doing(kinds: Iterable[str], stages: Iterable[Stage]) -> list[Stage]:
    """Picks the stages of these kinds. `export` and `convert` stand for each other."""
    wanted = {alike for kind in kinds for alike in (CONVERSIONS if kind in CONVERSIONS else [kind])}
    return [stage for stage in stages if stage.kind in wanted]


def _object(properties: Schema, required: Iterable[str] = ()) -> Schema:
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | ({"required": names} if (names := sorted(required)) else {})


def _merged(variants: list[Schema], head: Schema) -> Schema:
    """Joins the options of all stages of a kind, since a schema cannot know the model's format."""
    properties: Schema = {"gate": head["gate"]}
    for key in dict.fromkeys(key for variant in variants for key in variant["properties"]):
        found = [variant["properties"][key] for variant in variants if key in variant["properties"]]
        distinct = [value for index, value in enumerate(found) if value not in found[:index]]
        properties[key] = {"anyOf": distinct} if distinct[1:] else distinct[0]
    required = set.intersection(*(set(variant.get("required", ())) for variant in variants))
    return _object(properties, required)


def _references(kind: str, options: Schema) -> Schema:
    place = f"#/$defs/options-{kind}/properties"
    return {key: {"$ref": f"{place}/{key}"} for key in options["properties"]}


def _choice(original: Schema, choices: Iterable[str | None]) -> Schema:
    return {"description": original["description"], "enum": sorted(set(filter(None, choices)))}


def _stage(kind: str, options: Schema, head: Schema, stages: list[Stage]) -> Schema:
    properties = {**_references(kind, options), "id": head["id"]}
    required = [*options.get("required", ())]
    if any(stage.via for stage in stages):
        properties["via"] = _choice(head["via"], (stage.via for stage in stages))
    if kind in CONVERSIONS:
        formats = (f.name for f in declared(Format) if any(s.gives == f.name for s in stages))
        properties["to"] = _choice(head["to"], formats)
        required.append("to")
    return {"description": options["description"], **_object(properties, required)}


def _target(target: Target, definitions: Schema, head: Schema) -> Schema:
    """Describes a target's options, each of which is written flat or under the id of its stage."""
    kinds = [*(() if target is BEST else CONVERSIONS), *(item.name for item in stages_of(target))]
    stages = _doing(kinds, all_stages())
    properties: Schema = {"as": {"description": _AS, "type": "string", "pattern": NAME_PATTERN}}
    if target is BEST:
        properties |= BestOptions.model_json_schema()["properties"]
    else:
        properties["via"] = _choice(head["via"], (stage.via for stage in stages))
    for kind in dict.fromkeys(stage.kind for stage in stages):
        properties[kind] = {"$ref": f"#/$defs/options-{kind}"}
        properties |= _references(kind, definitions[f"options-{kind}"])
    later = {r"^convert-\d+$": properties["convert"]} if "convert" in properties else {}
    return {"description": target.description, **_object(properties), "patternProperties": later}


def _list_of(choices: Schema, original: Schema) -> Schema:
    bare = [name for name, schema in choices.items() if "required" not in schema]
    properties = {
        name: {**schema, "type": ["object", "null"]} if name in bare else schema
        for name, schema in choices.items()
    }
    with_options = {**_object(properties), "minProperties": 1, "maxProperties": 1}
    return {
        "description": original["description"],
        "type": "array",
        "minItems": 1,
        "items": {"anyOf": [{"enum": bare}, with_options]},
    }
