"""Turns an entry of `targets`, or the list of `stages`, into stages with unchecked options."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import Any

from gatecast.config.document import Document, Keys, remedy_for_key
from gatecast.config.gate_settings import GATE
from gatecast.config.items import Item, items_of
from gatecast.planning.routes import routes
from gatecast.steps import StepHead, all_stages, all_targets, fresh_id
from gatecast_stages.catalog import declared, format_named
from gatecast_stages.errors import suggest
from gatecast_stages.stage import CONVERSIONS, Format, Source, Stage, Target


@dataclass
class Draft:
    stage: Stage
    keys: Keys
    """Where the config asks for this stage."""
    id: str = ""
    pinned_via: bool = False
    layers: list[tuple[dict[str, Any], Keys]] = field(default_factory=list)
    """Options, each with the place that gave them. Later ones win."""


def from_stages(document: Document, items: list[Item], format: str) -> list[Draft]:
    drafts: list[Draft] = []
    for item in items:
        drafts += _drafts(document, item, format)
        format = drafts[-1].stage.gives or format
    return _with_ids(document, drafts)


def target_named(document: Document, item: Item) -> Target:
    if item.name not in (targets := all_targets()):
        message = f'unknown target "{item.name}". {suggest(item.name, targets)}'
        raise document.error(item.keys, message)
    return targets[item.name]


def from_target(
    document: Document, item: Item, target: Target, format: str, overridden: Container[str] = ()
) -> list[Draft]:
    """Spells a target out. `overridden` holds the ids of the stages that `--set` names."""
    drafts = _with_ids(document, _target_drafts(document, item, format, target))
    by_id = {draft.id: draft for draft in drafts}
    idle = {id for id in target.optional if id not in overridden}
    for key, value in item.options.items():
        owners = [draft for draft in drafts if key in draft.stage.options.model_fields]
        for draft in owners:
            draft.layers.append(({key: value}, item.keys))
        if key in by_id and not owners:
            if not isinstance(value, dict):
                message = f"{key} needs keys and values, as in {key}: {{key: value}}"
                raise document.error((*item.keys, key), message)
            by_id[key].layers.append((value, (*item.keys, key)))
        elif not owners and key not in ("gate", "via", "as"):
            keys = (k for draft in drafts for k in draft.stage.options.model_fields)
            remedy = remedy_for_key(key, dict.fromkeys(["via", "as", *by_id, *keys]) | GATE)
            message = f'unknown key "{key}" for {item.name}. {remedy}'
            raise document.error((*item.keys, key), message)
        idle -= {key, *(draft.id for draft in owners)}
    return [draft for draft in drafts if draft.id not in idle]


def _target_drafts(document: Document, item: Item, format: str, target: Target) -> list[Draft]:
    """Lists the conversions and the target's own stages. `via` may choose one of either."""
    via = document.validate(StepHead, {"via": item.options.get("via")}, item.keys).via
    kinds = [stage.name for stage in stages_of(target)]
    own = (s for s in all_stages() if s.takes == target.format and s.kind in kinds)
    others = [stage for stage in own if stage.via]
    chosen = next((stage for stage in others if stage.via == via), None)
    route = _route(document, item, format, target.format, None if chosen else via, others)
    drafts = [Draft(s, item.keys, pinned_via=bool(via) and s.via == via) for s in route]
    format = target.format
    for stage in stages_of(target):
        options = stage.options | ({"via": via} if chosen and chosen.kind == stage.name else {})
        drafts += _drafts(document, Item(stage.name, options, item.keys), format)
        format = drafts[-1].stage.gives or format
    return [d for d in drafts if not (d.stage.calibrates and chosen and chosen.calibrates_itself)]


def stages_of(target: Target) -> list[Item]:
    return items_of(Document(f"the target {target.name}", {"stages": target.stages}), "stages")


def _drafts(document: Document, item: Item, format: str) -> list[Draft]:
    if item.name not in (kinds := {*(stage.kind for stage in all_stages()), *CONVERSIONS}):
        message = f'unknown stage "{item.name}". {suggest(item.name, kinds)}'
        raise document.error(item.keys, message)
    given = {key: value for key, value in item.options.items() if key in StepHead.model_fields}
    head = document.validate(StepHead, given, item.keys)
    if item.name in CONVERSIONS:
        stages = _conversions(document, item, format, head)
    elif head.to:
        raise document.error((*item.keys, "to"), '"to" belongs to export and convert. Remove it')
    else:
        stages = (_stage(document, item, format, head.via),)
    options = {key: value for key, value in item.options.items() if key not in ("id", "to", "via")}
    gate = {key: value for key, value in options.items() if key == "gate"}
    drafts = [Draft(s, item.keys, pinned_via=bool(head.via) and s.via == head.via) for s in stages]
    for draft in drafts:
        draft.layers.append((options if draft is drafts[-1] else gate, item.keys))
    drafts[-1].id = head.id or ""
    return drafts


def _stage(document: Document, item: Item, format: str, via: str | None) -> Stage:
    of_kind = [stage for stage in all_stages() if stage.kind == item.name]
    fitting = [stage for stage in of_kind if stage.takes == format]
    fitting.sort(key=lambda stage: stage.via is not None)
    if not fitting:
        formats = " or ".join(dict.fromkeys(stage.takes for stage in of_kind))
        goal = of_kind[0].takes
        verb = "export" if format_named(format).from_code else "convert"
        raise document.error(
            item.keys,
            f"{item.name} takes {formats}, but the model is {format} here. "
            f"Put `- {verb}: {{to: {goal}}}` before it",
        )
    if chosen := next((stage for stage in fitting if via in (None, stage.via)), None):
        return chosen
    raise document.error((*item.keys, "via"), _unknown_via(str(via), fitting))


def _conversions(document: Document, item: Item, format: str, head: StepHead) -> tuple[Stage, ...]:
    formats = [f.name for f in declared(Format) if f.name != format and not f.from_code]
    if item.name == "export" and not format_named(format).from_code:
        takes = " or ".join(dict.fromkeys(str(f) for f in declared(Format) if f.from_code))
        message = f"export takes a {takes} model, but this one is {format}. Use convert"
        raise document.error(item.keys, message)
    if head.to == format:
        raise document.error(item.keys, f"the model is already {format} here. Remove this stage")
    if head.to not in formats:
        problem = f'cannot {item.name} {format} to "{head.to}"' if head.to else '"to" is missing'
        raise document.error((*item.keys, "to"), f"{problem}. {suggest(head.to or '', formats)}")
    return _route(document, item, format, str(head.to), head.via)


def _route(
    document: Document,
    item: Item,
    start: str,
    goal: str,
    via: str | None,
    others: Iterable[Stage] = (),
) -> tuple[Stage, ...]:
    found = list(routes(start, goal))
    for route in found:
        if via is None or via in (stage.via for stage in route):
            return route
    if found:
        stages = (stage for route in (*found, others) for stage in route)
        raise document.error((*item.keys, "via"), _unknown_via(str(via), stages))
    leading = (s for s in declared(Source) if s.prefix and any(routes(s.format, goal)))
    forms = " or ".join(f"{source.prefix}{source.argument}" for source in leading)
    message = f"no converter leads from {start} to {goal}. Start from the model's source"
    raise document.error(item.keys, f"{message}, as {forms}" if forms else message)


def _unknown_via(via: str, stages: Iterable[Stage]) -> str:
    known = [stage.via for stage in stages if stage.via]
    remedy = suggest(via, known) if known else "There is nothing to choose here. Remove it"
    return f'unknown via "{via}". {remedy}'


def _with_ids(document: Document, drafts: list[Draft]) -> list[Draft]:
    taken = {"load"}
    for draft in sorted(drafts, key=lambda draft: not draft.id):
        if draft.id in taken:
            raise document.error((*draft.keys, "id"), f'the id "{draft.id}" is taken. Rename it')
        draft.id = draft.id or fresh_id(draft.stage.kind, taken)
        taken.add(draft.id)
    return drafts
