"""What to tell the user once a search is over: how to pin it, or what came nearest."""

import json
from collections.abc import Sequence

from pydantic import JsonValue

from gatecast.gate.budget import STATIC
from gatecast.result import Attempt, StageResult
from gatecast.steps import Step, all_targets

_NEAREST = 3
_WRONG = frozenset({"outputs", "metric", "runs", "signature", "weights"})


def advice(rows: Sequence[StageResult], steps: Sequence[Step]) -> tuple[str, ...]:
    last = rows[-1]
    if last.verdict in ("pass", "repaired"):
        return _pin(rows, steps) if any(row.attempts for row in rows) else ()
    if last.verdict != "fail" or not steps[-1].mode or not steps[-1].gate.repair:
        return ()
    lines = [
        f"Nearest with {', '.join(one.repairs) or 'no repair'}: {one.cause}"
        for one in sorted(last.attempts, key=_distance)[:_NEAREST]
    ]
    measured = sorted(last.facts.get("trade_offs", ()), key=lambda one: one["loss"])
    lines += (
        f"Nearest in the search: {one['label']}, at {one['ratio']:.2f} times float's latency and "
        f"{one['loss']:.2g} times the error that it aims for"
        for one in measured[:_NEAREST]
    )
    right = [one for one in last.attempts or (last,) if _WRONG.isdisjoint(one.failed_checks)]
    if "latency" in last.failed_checks and all((one.ratio or 1) > STATIC for one in right):
        format = steps[-1].stage.gives
        better = {
            "best": "finds the fastest format and mode",
            f"{format}-weight-only": "is as small",
        }
        lines.append(
            "No candidate is both right and clearly faster: float is the best choice here."
            + "".join(f" The target `{n}` {better[n]}." for n in all_targets() if n in better)
        )
    return tuple(lines)


def cutting_advice(last: StageResult, outputs: JsonValue) -> tuple[str, ...]:
    """Advises a cut, for a broken or wrong build whose source has sizes that follow the data."""
    if not outputs or (last.verdict != "error" and _WRONG.isdisjoint(last.failed_checks)):
        return ()
    return (
        "The model's post-processing gives sizes that depend on the data. To build the rest, and "
        f"do that part in your program, add: outputs: {json.dumps(outputs, ensure_ascii=False)}",
    )


def _distance(attempt: Attempt) -> tuple[bool, bool, float]:
    """Ranks attempts: a right but slow model, then a wrong one, then a stage that broke."""
    broke = attempt.verdict == "error"
    return broke, not _WRONG.isdisjoint(attempt.failed_checks), attempt.ratio or 1


def _pin(rows: Sequence[StageResult], steps: Sequence[Step]) -> tuple[str, ...]:
    names = dict.fromkeys(name for row in rows for name in row.repairs)
    keys = [f"gate: {{repairs: [{', '.join(names)}]}}"]
    for step in steps:
        patterns = getattr(step.options, "exclude", ())
        if patterns and "keep-slower-ops-float" in step.repairs:
            keys.append(f"exclude: {json.dumps(patterns, ensure_ascii=False)}")
    keys += (f"remedies: {json.dumps(r.facts['remedies'])}" for r in rows if "remedies" in r.facts)
    return (f"To skip the search, add to this target: {', '.join(keys)}",)
