"""A result in words and cells, for the terminal and for Prefect alike."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from gatecast.gate.diagnosis import SAME_SPEED
from gatecast.gate.profiles import short_name
from gatecast.gate.report import Cost, Diagnosis, Pair, worst_of
from gatecast.result import STATUS_OF, BuildResult, StageResult
from gatecast_stages.messages.metrics import metric_named
from gatecast_stages.messages.verification import OutputFidelity

Row = tuple[str, ...]

COLUMNS = ("stage", "latency", "speed", "size", "fidelity", "verdict")
_FAILURES = {
    "latency": "too slow",
    "cold_start": "slow to start",
    "size": "too large",
    "memory": "too much memory",
    "outputs": "outputs differ",
    "metric": "metric lost",
    "runs": "does not run",
    "signature": "inputs or outputs changed",
    "weights": "not quantized",
    "regression": "worse than the published one",
}


def stage_table(stages: Sequence[StageResult]) -> tuple[list[Row], str | None]:
    """Gives each stage's cells. Where all were timed at one size, a sentence says so instead."""
    conditions = {worst_of(stage.timings).condition for stage in stages if stage.timings}
    shared = conditions.pop() if len(conditions) == 1 else ""
    rows = [(id, ms.removesuffix(shared), *rest) for id, ms, *rest in map(cells, stages)]
    return rows, f"Timed{shared}." if shared else None


def cells(stage: StageResult) -> tuple[str, ...]:
    latency = _duration(stage.latency_ms) if stage.latency_ms else ""
    if "ms_per_sample" in stage.facts:
        latency = f"{_duration(stage.facts['ms_per_sample'])} each"
    elif stage.timings:
        latency += worst_of(stage.timings).condition
    reasons = ", ".join(_FAILURES.get(check, check) for check in stage.failed_checks)
    verdict = f"fail: {reasons}" if reasons and stage.verdict == "fail" else stage.verdict
    verdict += " (cached)" if stage.cached or stage.timing_cached else ""
    share = "" if stage.quantized_share is None else f", {stage.quantized_share:.0%} quantized"
    size = _size(stage.size_bytes) + share
    return (
        stage.id,
        latency,
        "" if stage.facts.get("unchanged") else speed(stage.ratio),
        size,
        _fidelity(stage),
        verdict,
    )


def outcome(build: BuildResult) -> str | None:
    """Says in one line what a passed build gained and lost, against the source."""
    row = next((row for row in reversed(build.stages) if row.facts.get("against_source")), None)
    if build.status != "passed" or not row:
        return None
    parts, takes = [], ""
    if row.timings:
        worst = worst_of(row.timings)
        if worst.one_place:
            parts.append(speed(worst.ratio) + worst.condition)
        else:
            takes = f" A call takes {_duration(worst.candidate_ms)}{worst.condition}."
    for check in (check for check in row.checks if check.name == "size" and check.baseline):
        share = (check.candidate or 0) / (check.baseline or 1)
        parts.append(f"{share:.0%} of its size ({_size(row.size_bytes)})")
    lost = _fidelity(row) if row.fidelity else "outputs not compared"
    parts.append("the same outputs" if lost == "equal" or lost.startswith("equal to") else lost)
    on = " on generated inputs" if row.fidelity.get("data") == "generated inputs" else ""
    if row.fidelity.get("blank"):
        on = f"{on or ' on samples'} in which the source finds nothing"
    rounded = any(stage.quantized_share for stage in build.stages)
    doubt = " Its accuracy is unmeasured: give real samples with --data." if on and rounded else ""
    return f"Against the source: {', '.join(parts)}{on}.{takes}{doubt}"


def next_step(build: BuildResult, command: Sequence[str] | None = None) -> str | None:
    """Words the next step. With the `command` that was run, it ends in one that can be pasted."""
    if not (step := build.next_step):
        return None
    if command:
        words = [*_without_replaced(command, step.overrides), *step.flags]
        return f"Next step. {step.reason}, run:\n    {shlex.join(words)}"
    return (
        f"Next step. {step.reason}, run again{' with ' * bool(step.flags)}{shlex.join(step.flags)}"
    )


def _without_replaced(command: Sequence[str], overrides: Sequence[str]) -> list[str]:
    """Drops each `--set` whose key the step sets anew, so that the two do not contradict."""
    keys = {override.partition("=")[0] for override in overrides}
    kept: list[str] = []
    for word in command:
        if kept[-1:] == ["--set"] and word.partition("=")[0] in keys:
            kept.pop()
        else:
            kept.append(word)
    return kept


def ranking(build: BuildResult) -> list[Row]:
    """Tabulates the candidates of `best`. The first row holds the headings."""
    rows: list[Row] = [
        ("candidate", "against the source", "latency", "size", "fidelity", "verdict")
    ]
    for one in build.candidates:
        latency = _duration(one.latency_ms) if one.latency_ms else ""
        fidelity = _fidelity(StageResult(id=one.target, verdict="pass", fidelity=one.fidelity))
        verdict = "winner" if one.chosen else one.status
        rows.append(
            (one.target, speed(one.ratio), latency, _size(one.size_bytes), fidelity, verdict)
        )
    unpaired = build.candidates and not any(one.ratio for one in build.candidates)
    return [(row[0], *row[2:]) for row in rows] if unpaired else rows


def paces(stages: Sequence[StageResult]) -> list[Row]:
    """Tabulates the last timing of a model that generates, under headings. Others get no rows."""
    stage = next((s for s in reversed(stages) if any(t.paces[1:] for t in s.timings)), None)
    if not stage:
        return []
    rows: list[Row] = [(stage.id, "first token", "tokens a second")]
    for timing in (timing for timing in stage.timings if timing.paces[1:]):
        first = " to ".join(_duration(pace.first_token_ms) for pace in timing.paces)
        rate = " to ".join(_amount(pace.tokens_per_second, "").strip() for pace in timing.paces)
        rows.append((timing.condition.strip(), first, rate))
    memory = next(check for check in stage.checks if check.name == "memory")
    peaks = " to ".join(_amount(peak, "MB") for peak in (memory.baseline, memory.candidate))
    return [(*rows[0], "peak memory"), *((*row, peaks) for row in rows[1:])]


def speed(ratio: float | None) -> str:
    """Words a ratio of latencies, as in "3.2x faster"."""
    if not ratio:
        return ""
    factor = max(ratio, 1 / ratio)
    amount = f"{factor:.{2 if round(factor, 2) < 2 else 1}f}x {'faster' if ratio < 1 else 'slower'}"
    return amount if factor >= SAME_SPEED else "same speed"


def remarks(build: BuildResult) -> list[str]:
    """What the user should read below the table."""
    lines = [*_losers(build), *(f"warning: {warning}" for warning in build.warnings)]
    for stage in build.stages:
        if stage.verdict == "repaired":
            lines.append(f"{stage.id} was caught: {stage.cause}")
        if size := stage.facts.get("size_ratio"):
            lines.append(
                f"{stage.id} gains no real speed: the model takes {stage.ratio:.2f} times as long "
                f"as float, and has {size:.0%} of its size"
            )
        if stage.repairs:
            lines.append(f"{stage.id} has the repairs: {', '.join(stage.repairs)}")
    last = build.decisive
    lines += _compared_on(last)
    if build.artifact:
        published = f"Published {build.url or build.artifact}"
        return [*lines, *build.advice, published, *filter(None, [outcome(build)])]
    lines += [*causes(build), *evidence(last), *build.advice]
    if build.candidate:
        lines.append(f"Nothing was published. To inspect the model: {build.candidate}")
    return [*lines, f"Full log: {last.log}"] if last.log and last.verdict == "error" else lines


def _losers(build: BuildResult) -> Iterator[str]:
    """Says why candidates of `best` failed. Those with the same cause share a line."""
    by_cause = defaultdict(list)
    for one in build.candidates[1:]:
        if one.status not in ("passed", "dropped"):
            by_cause[one.cause].append(one.target)
    for cause, targets in by_cause.items():
        yield f"{', '.join(targets)} {'are' if targets[1:] else 'is'} out at {cause}"


def causes(build: BuildResult) -> list[str]:
    """Gives each failed check a line of its own, under the word that the table has for it."""
    last = build.decisive
    if len(last.failures) < 2 or last.cause != "; ".join(last.failures.values()):
        return [build.message]
    causes = (f"  {_FAILURES.get(check, check)}: {text}" for check, text in last.failures.items())
    return [build.message.removesuffix(f" {last.cause}"), *causes]


def comparison_remarks(stage: StageResult) -> list[str]:
    lines = [f"warning: {warning}" for warning in stage.facts.get("warnings", ())]
    lines += _compared_on(stage)
    if stage.cause:
        lines.append(f"{STATUS_OF[stage.verdict]}: {stage.cause}")
    return [*lines, *evidence(stage)]


def evidence(stage: StageResult) -> list[str]:
    """What backs a failure's cause, other than its tables."""
    if not (diagnosis := stage.diagnosis):
        return []
    found = (*diagnosis.findings, *(trial.finding for trial in diagnosis.counterfactuals))
    lines = [f"{text[0].upper()}{text[1:]}." for text in found]
    return [*lines, f"For a bug report: {diagnosis.reproducer}"] if diagnosis.reproducer else lines


def evidence_tables(stage: StageResult, limit: int = 6) -> list[list[Row]]:
    """Tabulates the evidence of a failure. The first row of each table holds its headings."""
    diagnosis = stage.diagnosis or Diagnosis()
    errors = sorted(diagnosis.layer_errors, key=lambda error: -error.lost_db)
    tables: list[list[Row]] = [
        [
            ("op type before", "ms", "op type after", "ms", "added"),
            *(_pair(pair, lambda c: f"{c.count} {c.name}") for pair in diagnosis.op_types),
        ],
        [
            ("layer before", "ms", "layer after", "ms", "added"),
            *(
                _pair(pair, lambda c: f"{short_name(c.name)} ({c.type})")
                for pair in diagnosis.layers
            ),
        ],
        [
            ("layer", "type", "signal to noise", "lost here"),
            *(
                (short_name(e.name), e.type, f"{e.sqnr_db:.0f} dB", f"{e.lost_db:.0f} dB")
                for e in errors
                if e.lost_db >= 1
            ),
        ],
    ]
    return [table[: limit + 1] for table in tables if table[1:]]


def costs_table(stage: StageResult) -> list[Row]:
    """Both models' costs side by side. The first row holds the headings."""
    rows: list[Row] = [("", "baseline", "candidate", "budget")]
    for t in stage.timings:
        medians = (_amount(ms, "ms") for ms in (t.baseline_ms, t.candidate_ms))
        tails = (_amount(ms, "ms") for ms in (t.baseline_p95_ms, t.candidate_p95_ms))
        rows.append((f"latency{t.condition}", *medians, f"{t.max_ratio:.2f} times" * t.one_place))
        if t.one_place:
            low, high = t.interval
            rows.append((f"ratio{t.condition}", "", f"{t.ratio:.2f} ({low:.2f} to {high:.2f})", ""))
        rows.append((f"95th percentile{t.condition}", *tails, ""))
    for check in stage.checks:
        if check.name != "latency" or check.limit:
            amounts = (
                _amount(x, check.unit) for x in (check.baseline, check.candidate, check.limit)
            )
            rows.append((check.name.replace("_", " "), *amounts))
    return rows


def _compared_on(stage: StageResult) -> list[str]:
    if not (data := stage.fidelity.get("data")):
        return []
    kinds = dict.fromkeys(one["kind"] for one in stage.fidelity["outputs"].values() if one["kind"])
    judged = f", as {' and '.join(kinds)}" if kinds else ""
    return [f"Outputs were compared on {stage.fidelity['samples']} samples of {data}{judged}."]


def _pair(pair: Pair, label: Callable[[Cost], str]) -> Row:
    sides = (
        (label(cost), f"{cost.ms:.3g}") if cost else ("", "") for cost in (pair.before, pair.after)
    )
    return (*(cell for side in sides for cell in side), f"{pair.added_ms:+.3g}")


def _amount(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _duration(ms: float) -> str:
    return _amount(ms / 1000, "s") if ms >= 1000 else _amount(ms, "ms")


def _size(size: int | None) -> str:
    if size is None:
        return ""
    return f"{size / 1e6:.1f} MB" if size >= 1e5 else f"{size / 1e3:.1f} kB"


def _fidelity(stage: StageResult) -> str:
    if "samples" in stage.facts:
        return f"{stage.facts['samples']} samples"
    if not stage.fidelity:
        return "unchanged" if stage.facts.get("unchanged") else ""
    scores = stage.fidelity["scores"]
    if score := scores.get(name := stage.fidelity.get("metric") or "top1"):
        metric = metric_named(name)
        values = (metric.value(score[side]) for side in ("baseline", "candidate"))
        return f"{metric.title} {' to '.join(values)}"
    if not all(one["shapes_match"] for one in stage.fidelity["outputs"].values()):
        return "another shape"
    if not all(one["finite"] for one in stage.fidelity["outputs"].values()):
        return "NaN or infinity"
    worst = min(stage.fidelity["outputs"].values(), key=lambda output: output["sqnr_db"])
    if worst["sqnr_db"] >= 50 and "outputs" not in stage.failed_checks:
        return f"equal to {worst['sqnr_db']:.0f} dB" if worst["max_error"] else "equal"
    outputs = map(OutputFidelity.model_validate, stage.fidelity["outputs"].values())
    if judged := [
        (output.worst.spent, output) for output in outputs if output.kind and output.worst
    ]:
        spent, output = max(judged, key=lambda pair: pair[0])
        loss = output.worst if spent > 1 and output.worst else output.losses[0]
        return f"{loss.amount(float(f'{loss.value:.2g}'))} {loss.name}"
    if "outputs" in stage.failed_checks and stage.quantized_share is None:
        return f"off by up to {max(o['max_error'] for o in stage.fidelity['outputs'].values()):.2g}"
    return f"cosine {min(one['cosine'] for one in stage.fidelity['outputs'].values()):.3f}"
