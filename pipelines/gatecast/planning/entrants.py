"""Chooses the targets that compete for `best`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from gatecast.config.gate_settings import GateSettings
from gatecast.config.items import Item
from gatecast.config.project import Project
from gatecast.planning.drafts import Draft, from_target, stages_of
from gatecast.planning.routes import routes
from gatecast.steps import BEST, all_targets
from gatecast_stages.catalog import declared
from gatecast_stages.errors import suggest
from gatecast_stages.frozen import Frozen
from gatecast_stages.stage import Format, Target

SOURCE = "source"
_ONLY_SMALLER = ("weight-only", "float16")
"""These modes compute in float, so they compete only where size counts."""
_Names = Annotated[
    tuple[str, ...],
    Field(min_length=1),
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value,
        json_schema_input_type=str | tuple[str, ...],
    ),
]


class BestOptions(Frozen):
    """The options of `best`. It also takes `gate`, and the options of `verify` and `package`."""

    among: _Names | None = None
    """The formats or targets to try. Default: all formats that the runtime can run."""
    goal: Literal["latency", "size", "accuracy"] | None = None
    """What the winner is best at, within the budgets. Default: the config's `goal`."""


def entrants(
    project: Project, item: Item, format: str, gate: GateSettings
) -> Iterator[tuple[str, str, tuple[str, ...], list[Draft]]]:
    """Yields each entrant's name, the goal, `among` and its stages. The source comes first."""
    document = project.document
    own = {key: value for key, value in item.options.items() if key in BestOptions.model_fields}
    options = document.validate(BestOptions, own, item.keys)
    goal = options.goal or project.config.goal
    if goal == "latency" and gate.latency == "off":
        message = "best cannot find the fastest model with latency: off. Use warn, or goal: size"
        raise document.error(item.keys, message)
    names = options.among or _formats_for(gate, format)
    sized = goal == "size" or bool(gate.max_size_mb)
    targets = [t for name in names for t in _meant(project, item, name, names, format, sized)]
    if not targets:
        message = f"no converter leads from {format} to {' or '.join(names)}. Change among"
        raise document.error(item.keys, message)
    # A budget that asks for a speed-up rules out the source.
    if format in (target.name for target in targets) and (gate.max_ratio or 1) >= 1:
        targets.insert(0, replace(BEST, name=SOURCE, format=format))
    shared = replace(item, options={k: v for k, v in item.options.items() if k not in own})
    # An option of any other stage would make the entrants differ in what they promise.
    from_target(document, shared, replace(BEST, format=targets[0].format), targets[0].format)
    for target in {target.name: target for target in targets}.values():
        drafts = from_target(document, shared, target, format, project.stage_overrides)
        for draft in (draft for draft in drafts if "goal" in draft.stage.options.model_fields):
            draft.layers.append(({"goal": goal}, item.keys))
        yield target.name, goal, options.among or (), drafts


def _formats_for(gate: GateSettings, source: str) -> tuple[str, ...]:
    """Lists the formats that compete unasked. A runtime that the config names narrows them."""
    formats = [format.name for format in declared(Format) if format.competes]
    if source in all_targets() and all(next(routes(source, f), None) is None for f in formats):
        return (source,)
    return tuple([name for name in formats if gate.runtime.for_format(name)] or formats)


def _meant(
    project: Project, item: Item, name: str, names: tuple[str, ...], source: str, sized: bool
) -> list[Target]:
    """Gives the targets that one name in `among` stands for.

    A format's name stands for all of its targets, unless the list also names one of those.
    It then stands for the float target alone.
    """
    known = {key: target for key, target in all_targets().items() if target is not BEST}
    if name not in known:
        message = f'among: unknown format or target "{name}". {suggest(name, known)}'
        raise project.document.error((*item.keys, "among"), message)
    family = [target for key, target in known.items() if key.startswith(f"{name}-")]
    if known[name].format != name or any(target.name in names for target in family):
        return [known[name]]
    kept = (target for target in family if sized or not _is_only_smaller(target))
    return [known[name], *kept] if next(routes(source, name), None) is not None else []


def _is_only_smaller(target: Target) -> bool:
    return any(stage.options.get("mode") in _ONLY_SMALLER for stage in stages_of(target))
