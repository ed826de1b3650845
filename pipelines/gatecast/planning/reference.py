"""The reference of every key and option, as Markdown, from the schemas that check them."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby

from gatecast.config.schema import Config
from gatecast.planning.entrants import BestOptions
from gatecast.planning.json_schema import Schema
from gatecast.steps import StepHead, all_stages

_INTRODUCTION = """\
# Config reference

`gatecast schema --markdown` writes this page. [Configs](configs.md) and
[stages and targets](stages.md) explain how the keys are used."""
_TYPES = {
    "string": "text",
    "integer": "integer",
    "number": "number",
    "boolean": "true or false",
    "object": "keys",
}


def reference() -> str:
    head = StepHead.model_json_schema()
    parts = [
        _INTRODUCTION,
        "## Keys",
        *_tables(Config.model_json_schema()),
        "## The `best` target",
        (best := BestOptions.model_json_schema())["description"],
        _keys(best, best),
        "## Stage options",
        head["description"],
        _keys(head, head),
        *_stage_options(),
    ]
    return "\n\n".join(parts)


def _stage_options() -> Iterator[str]:
    """Yields a section for each kind of stage, with the options of all stages of that kind."""
    stages = sorted(all_stages(), key=lambda stage: (stage.kind, stage.via is not None))
    for kind, (stage, *others) in groupby(stages, key=lambda stage: stage.kind):
        schema = stage.options.model_json_schema()
        for other in (other.options.model_json_schema() for other in others):
            for part in ("properties", "$defs"):
                own = schema.get(part, {})
                schema[part] = own | {k: v for k, v in other.get(part, {}).items() if k not in own}
        yield f"### `{kind}`"
        yield schema.get("description", "").partition("\n")[0]
        yield from _tables(schema, level=4) if schema["properties"] else ()


def _tables(
    schema: Schema, path: str = "", root: Schema | None = None, level: int = 3
) -> Iterator[str]:
    """Yields a table for these keys, and one for each key that has keys of its own."""
    root = root or schema
    yield _keys(schema, root)
    for key, value in schema["properties"].items():
        for variant in value.get("anyOf", [value]):
            by_name = variant.get("additionalProperties")
            inner = by_name if isinstance(by_name, dict) else variant
            if "$ref" in inner:
                place = f"{path}{key}{'.NAME' if by_name else ''}"
                yield f"{'#' * level} `{place}`"
                yield from _tables(_defined(inner, root), f"{place}.", root, level)


def _keys(schema: Schema, root: Schema) -> str:
    rows = []
    for key, value in schema["properties"].items():
        default = value.get("default")
        written = "" if default in (None, []) else f"`{json.dumps(default)}`".replace('"', "")
        meaning = (_defined(value, root) | value).get("description", "")
        rows.append((f"`{key}`", _kind(value), written, meaning))
    return _table(("key", "value", "default", "meaning"), rows)


def _defined(value: Schema, root: Schema) -> Schema:
    return dict(root["$defs"][value["$ref"].rpartition("/")[2]]) if "$ref" in value else value


def _kind(value: Schema) -> str:
    if variants := value.get("anyOf"):
        kinds = (_kind(variant) for variant in variants if variant.get("type") != "null")
        return " or ".join(dict.fromkeys(kinds))
    if choices := value.get("enum") or ("const" in value and [value["const"]]):
        return ", ".join(f"`{choice}`" for choice in choices)
    if value.get("type") == "array":
        return f"list of {_kind(value['items'])}" if value.get("items") else "list"
    return "keys" if "$ref" in value else _TYPES.get(value.get("type", ""), "text")


def _table(headings: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
    lines = [headings, ("---",) * len(headings), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
