"""From what was seen to a verdict, with a sentence for each failed check."""

from gatecast.gate import diagnosis
from gatecast.gate.budget import Budget
from gatecast.gate.comparison import Observations
from gatecast.gate.outputs import judge_outputs, output_warnings
from gatecast.gate.report import SPEED_CHECKS, Check, GateReport, Timing

_MEASURES = {
    "latency": "its latency is",
    "cold_start": "loading it and the first call take",
    "size": "its size is",
    "memory": "its peak memory is",
}
_OTHER_MACHINE = "only one of the two models runs on the device, so their ratio is not judged"


def judge(seen: Observations, budget: Budget) -> GateReport:
    checks = _checks(seen, budget)
    found = {str(check.name): _overrun(check) for check in checks if check.exceeded}
    warnings = [] if seen.same_machine or budget.latency == "off" else [_OTHER_MACHINE]
    evidence = None
    if seen.hung and not seen.after.loaded:
        limit = next(check.limit for check in checks if check.name == "cold_start")
        budgeted = f", and may take {limit:.3g} s" if limit else ""
        found["cold_start"] = f"loading it and the first call did not end{budgeted}: {seen.hung}"
    elif seen.hung:
        found["latency"] = f"a call did not return: {seen.hung}"
    if seen.slowest and seen.same_machine:
        cause, evidence = diagnosis.slowdown(seen.slowest, seen.before, seen.after)
        found["latency"] = "; ".join(filter(None, [cause, found.get("latency")]))
    elif "cold_start" in found:
        evidence = diagnosis.of_graphs(seen.before, seen.after)
        found["cold_start"] += "".join(f". {f[0].upper()}{f[1:]}" for f in evidence.findings[:1])
    if budget.latency != "enforce" and not seen.hung:
        excused = [found.pop(name) for name in SPEED_CHECKS if name in found]
        warnings += excused if budget.latency == "warn" else ()
    if seen.fidelity:
        found |= judge_outputs(seen.fidelity, budget)
        warnings += output_warnings(seen.fidelity, budget)
    unclear = next((timing for timing in seen.timings if timing.decision == "inconclusive"), None)
    binding = budget.latency == "enforce" and seen.same_machine
    return GateReport(
        failures=found,
        inconclusive=_too_noisy(unclear) if unclear and binding else None,
        warnings=tuple(warnings),
        timings=tuple(t.model_copy(update={"one_place": seen.same_machine}) for t in seen.timings),
        checks=checks,
        fidelity=seen.fidelity,
        execution=seen.after.execution,
        diagnosis=evidence if budget.latency != "report" else None,
        generations=tuple(zip(seen.before.generations, seen.after.generations, strict=False)),
        starts=tuple(
            side.loaded.model_copy(update={"peak_bytes": side.peak_bytes})
            for side in (seen.before, seen.after)
            if side.loaded
        ),
    )


def _checks(seen: Observations, budget: Budget) -> tuple[Check, ...]:
    settings, before, after = budget.settings, seen.before, seen.after
    longest = max(seen.timings, key=lambda timing: timing.candidate_ms, default=None)
    start = before.loaded.seconds if before.loaded else 0
    start_limit = budget.cold_start_limit(start) if seen.same_machine else settings.max_cold_start_s
    return (
        Check(
            name="latency",
            unit="ms",
            baseline=longest.baseline_ms if longest else None,
            candidate=longest.candidate_ms if longest else None,
            limit=settings.max_latency_ms,
        ),
        Check(
            name="cold_start",
            unit="s",
            baseline=start,
            candidate=after.loaded.seconds if after.loaded else None,
            limit=start_limit if budget.latency != "off" else None,
        ),
        Check(
            name="size",
            unit="MB",
            baseline=before.model.size_bytes / 1e6,
            candidate=after.model.size_bytes / 1e6,
            limit=settings.max_size_mb,
        ),
        Check(
            name="memory",
            unit="MB",
            baseline=before.peak_bytes and before.peak_bytes / 1e6,
            candidate=after.peak_bytes and after.peak_bytes / 1e6,
            limit=settings.max_memory_mb,
        ),
    )


def _overrun(check: Check) -> str:
    unit = check.unit
    return (
        f"{_MEASURES[check.name]} {check.candidate:.4g} {unit}, against {check.baseline or 0:.4g} "
        f"{unit} before and a budget of {check.limit:.4g} {unit}"
    )


def _too_noisy(timing: Timing) -> str:
    low, high = timing.interval
    return (
        f"the machine is too noisy: after {timing.rounds} rounds the ratio{timing.condition} lies "
        f"between {low:.2f} and {high:.2f}, and the budget is {timing.max_ratio:.2f}"
    )
