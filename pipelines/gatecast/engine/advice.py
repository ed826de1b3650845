"""Tells the user how to pin what a search has found."""

import json
from collections.abc import Sequence

from gatecast.result import StageResult
from gatecast.steps import Step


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
