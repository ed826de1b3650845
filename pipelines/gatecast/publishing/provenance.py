"""What went into each stage of a build, and where two builds first part ways."""

from typing import Any

from pydantic import Field

from gatecast_stages.frozen import Frozen

MAX_NAMED = 3


class Origin(Frozen):
    id: str
    output: str
    """The digest of what the stage gave."""
    toolchain: str
    options: dict[str, Any] = Field(default_factory=dict)
    repairs: tuple[str, ...] = ()
    data: str | None = None
    code: dict[str, str] = Field(default_factory=dict)
    """The digests of the user's files that it read, by their names."""
    graph: str | None = None
    """For the source: a digest of its op counts, which new weights leave alone."""
    ratio: float | None = None


class Provenance(Frozen):
    stages: tuple[Origin, ...]
    """The first is the loading of the source."""
    tools: dict[str, dict[str, str]]
    """The version of each package, by toolchain."""


def first_difference(old: Provenance, new: Provenance) -> tuple[str, str]:
    """The first stage whose output differs, and what changed there."""
    before = {stage.id: stage for stage in old.stages}
    for number, stage in enumerate(new.stages):
        known = before.get(stage.id)
        if not known and number and stage.output != new.stages[number - 1].output:
            return stage.id, "the stage is new"
        if known and known.output != stage.output:
            earlier = {s.id for s in old.stages[: old.stages.index(known)]}
            gone = sorted(earlier - {s.id for s in new.stages})
            source = "weights" if known.graph == stage.graph else "model's graph"
            changes = [
                *([] if number else [f"the {source} changed"]),
                *([f"the config no longer has {_some(gone)}"] if gone else []),
                *_changes(known, stage),
                *_tool_changes(old.tools[known.toolchain], new.tools[stage.toolchain]),
            ]
            return stage.id, ", and ".join(changes) or "no input of it is known to have changed"
    return new.stages[-1].id, "the config no longer has the stages that followed it"


def costliest(old: Provenance, new: Provenance) -> Origin | None:
    """The stage whose own latency ratio grew most, if any grew by more than noise."""
    before = {stage.id: stage.ratio for stage in old.stages}
    growth = {
        stage.id: stage.ratio / (before.get(stage.id) or 1) for stage in new.stages if stage.ratio
    }
    grown = (stage for stage in new.stages if growth.get(stage.id, 0) > 1.1)
    return max(grown, key=lambda stage: growth[stage.id], default=None)


def _changes(old: Origin, new: Origin) -> list[str]:
    options = _differing(old.options, new.options)
    found = {
        f"the config changed {_some(options)}": options,
        "the data changed": old.data and new.data and old.data != new.data,
        f"{_some(files := _differing(old.code, new.code))} changed": files,
        f"its repairs are now {', '.join(new.repairs) or 'none'}": old.repairs != new.repairs,
    }
    return [text for text, differs in found.items() if differs]


def _tool_changes(old: dict[str, str], new: dict[str, str]) -> list[str]:
    moves = [
        f"{name} {old.get(name, 'absent')} to {new.get(name, 'absent')}"
        for name in _differing(old, new)
    ]
    return [f"a tool changed: {_some(moves)}"] if moves else []


def _differing(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))


def _some(names: list[str]) -> str:
    rest = len(names) - MAX_NAMED
    return ", ".join(names[:MAX_NAMED]) + (f" and {rest} more" if rest > 0 else "")
