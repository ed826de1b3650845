"""Tells the user how to pin what a search has found, and how to load the model."""

import json
from collections.abc import Sequence

from gatecast.result import StageResult
from gatecast.steps import Step
from gatecast_stages.artifact import Artifact


def advice(rows: Sequence[StageResult], steps: Sequence[Step]) -> tuple[str, ...]:
    if rows[-1].verdict not in ("pass", "repaired") or not any(row.attempts for row in rows):
        return ()
    names = dict.fromkeys(name for row in rows for name in row.repairs)
    keys = [f"gate: {{repairs: [{', '.join(names)}]}}"]
    for step in steps:
        patterns = getattr(step.options, "exclude", ())
        if patterns and "keep-slower-ops-float" in step.repairs:
            keys.append(f"exclude: {json.dumps(patterns, ensure_ascii=False)}")
    keys += (f"remedies: {json.dumps(r.facts['remedies'])}" for r in rows if "remedies" in r.facts)
    return (f"To skip the search, add to this target: {', '.join(keys)}",)


def loading_warnings(model: Artifact) -> tuple[str, ...]:
    """Names the settings that a model's file cannot hold, on which its verdict rests."""
    if not model.settings:
        return ()
    return (
        f"load it with the settings {json.dumps(model.settings)}, as the gate did. Without them "
        "the runtime picks its own, and may give other outputs",
    )
