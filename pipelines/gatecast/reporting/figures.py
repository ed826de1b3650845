"""Chooses what each chart of a build shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup
from rich.filesize import decimal

from gatecast.gate.profiles import short_name
from gatecast.gate.report import Diagnosis, Pair, worst_of
from gatecast.reporting.charts import (
    WIDE,
    WIDTH,
    Point,
    Row,
    Tone,
    rows_chart,
    scatter_chart,
    trend_chart,
)
from gatecast.reporting.history import Entry
from gatecast.result import BuildResult, StageResult
from gatecast.steps import Step
from gatecast_stages.messages.metrics import metric_named
from gatecast_stages.messages.verification import Fidelity, VerifyOptions

MAX_PAIRS = 6
MAX_LAYERS = 16
Z_95 = 1.96


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    svg: Markup
    wide: bool = False


def along_the_chain(build: BuildResult, steps: Sequence[Step]) -> list[Figure]:
    stages, by_id = build.stages, {step.id: step for step in steps}
    lossy = {s.id for n, s in enumerate(steps) if any(other.mode for other in steps[: n + 1])}
    return [
        *_rows(
            "Latency ratio",
            "Against the input, or at verify the source. Lines are intervals, ticks budgets.",
            [_ratio(s) for s in (*stages, *build.comparisons) if s.timings and s.ratio],
        ),
        *_rows("Latency", "Milliseconds for one call.", _latencies(stages)),
        *_rows("Size", "Megabytes on disk.", _sizes(stages)),
        *_rows(
            "Signal to noise",
            "Decibels, in the worst output. A float conversion must reach the tick.",
            [_noise(s, None if s.id in lossy else by_id.get(s.id)) for s in stages if s.fidelity],
        ),
        *_rows(
            "Loss after quantization",
            "As a share of its budget, which is the tick, and up to 10. Lines are 95% intervals.",
            [
                row
                for s in stages
                if s.id in lossy and s.fidelity
                for row in _losses(s, by_id[s.id])
            ],
            bars=False,
        ),
    ]


def evidence(diagnosis: Diagnosis) -> list[Figure]:
    caption = "Milliseconds, before the stage and after it. The most to blame is first."
    worst = sorted(diagnosis.layer_errors, key=lambda layer: -layer.lost_db)[:MAX_LAYERS]
    errors = [
        Row(
            short_name(layer.name),
            layer.sqnr_db,
            f"{layer.sqnr_db:.0f} dB, loses {max(layer.lost_db, 0):.0f}",
            "bad" if layer is worst[0] else "plain",
        )
        for layer in diagnosis.layer_errors
        if layer in worst
    ]
    return [
        *_rows("Time by op type", caption, _pairs(diagnosis.op_types)),
        *_rows("Time by layer", caption, _pairs(diagnosis.layers)),
        *_rows(
            "Error by layer",
            "Signal to noise in decibels after the layers that lose most, in running order.",
            errors,
        ),
    ]


def op_counts(build: BuildResult) -> tuple[list[str], dict[str, list[int]]]:
    """The stages whose models were run, and how many ops of each type each one executes."""
    ran = {s.id: s.execution.ops for s in build.stages if s.execution and s.execution.ops}
    types = sorted({kind for ops in ran.values() for kind in ops})
    return list(ran), {kind: [ops.get(kind, 0) for ops in ran.values()] for kind in types}


def without_empty_columns(
    headings: Sequence[str], rows: Sequence[Sequence[str]]
) -> list[tuple[str, ...]]:
    """Gives a table, whose first row holds the headings."""
    columns = (column for column in zip(headings, *rows, strict=True) if any(column[1:]))
    return list(zip(*columns, strict=True))


def trade_offs(stage: StageResult) -> list[Figure]:
    points = [
        Point(one["ratio"], one["closeness"], str(number), "plain" if one["chosen"] else "muted")
        for number, one in enumerate(stage.facts.get("trade_offs", ()), 1)
    ]
    if not points:
        return []
    svg = scatter_chart(points, "latency ratio", "closeness")
    caption = "The variants below, with the chosen one in blue. Up and left is better."
    return [Figure("Trade-offs", caption, svg, wide=True)]


def candidates(build: BuildResult) -> list[Figure]:
    """Plots the speed of each finished candidate of `best` against its loss, with its size."""
    points = [
        Point(
            1 / one.ratio,
            one.loss,
            f"{one.target}, {decimal(one.size_bytes or 0)}",
            "plain" if one.chosen else "muted" if one.status in ("passed", "dropped") else "bad",
        )
        for one in build.candidates
        if one.ratio and one.loss is not None
    ]
    if not points:
        return []
    svg = scatter_chart(points, "times as fast as the source", "share of the loss allowed")
    caption = "The winner is blue, and those that failed are red. Down and right is better."
    return [Figure("Speed against loss", caption, svg, wide=True)]


def trends(entries: Sequence[Entry]) -> Mapping[str, Markup]:
    """Each target's latency over the runs, oldest first."""
    points: dict[str, list[Point]] = {}
    for number, entry in enumerate(entries):
        for build in entry.builds:
            if build.latency_ms:
                text = f"{entry.started:%Y-%m-%d %H:%M}: {build.latency_ms:.3g} ms, {build.status}"
                tone: Tone = "plain" if build.status == "passed" else "bad"
                points.setdefault(build.target, []).append(
                    Point(number, build.latency_ms, text, tone)
                )
    return {target: trend_chart(found) for target, found in points.items()}


def _rows(title: str, caption: str, rows: list[Row], bars: bool = True) -> list[Figure]:
    """Dots have long words on both sides, so they take the page's whole width."""
    width = WIDTH if bars else WIDE
    return [Figure(title, caption, rows_chart(rows, bars, width), not bars)] if rows else []


def _tone(stage: StageResult, *checks: str) -> Tone:
    return "bad" if set(checks) & set(stage.failed_checks) else "plain"


def _ratio(stage: StageResult) -> Row:
    worst = worst_of(stage.timings)
    tone: Tone = "plain" if worst.decision == "pass" else "bad"
    text = f"{worst.ratio:.2f}, budget {worst.max_ratio:.2f}"
    return Row(stage.id, worst.ratio, text, tone, worst.interval, worst.max_ratio)


def _limit(stage: StageResult, name: str) -> float | None:
    return next((check.limit for check in stage.checks if check.name == name), None)


def _latencies(stages: Sequence[StageResult]) -> list[Row]:
    rows = [
        Row(s.id, ms, f"{ms:.3g} ms", _tone(s, "latency"), budget=_limit(s, "latency"))
        for s in stages
        if (ms := s.latency_ms)
    ]
    if timings := next((stage.timings for stage in stages if stage.timings), None):
        ms = worst_of(timings).baseline_ms
        rows.insert(0, Row("source", ms, f"{ms:.3g} ms", "muted"))
    return rows


def _sizes(stages: Sequence[StageResult]) -> list[Row]:
    rows = [
        Row(s.id, size / 1e6, decimal(size), _tone(s, "size"), budget=_limit(s, "size"))
        for s in stages
        if (size := s.size_bytes)
    ]
    sizes = (check.baseline for s in stages for check in s.checks if check.name == "size")
    if megabytes := next(sizes, None):
        rows.insert(0, Row("source", megabytes, decimal(round(megabytes * 1e6)), "muted"))
    return rows


def _fidelity(stage: StageResult) -> Fidelity:
    known = {key: value for key, value in stage.fidelity.items() if key in Fidelity.model_fields}
    return Fidelity.model_validate(known)


def _around(value: float, error: float) -> tuple[float, float]:
    return value - Z_95 * error, value + Z_95 * error


def _noise(stage: StageResult, exact: Step | None) -> Row:
    worst = min(_fidelity(stage).outputs.values(), key=lambda output: output.sqnr_db)
    return Row(
        stage.id,
        worst.sqnr_db,
        f"{worst.sqnr_db:.0f} dB" if worst.max_error else "equal",
        _tone(stage, "outputs"),
        _around(worst.sqnr_db, worst.sqnr_error_db),
        exact.gate.min_sqnr_db if exact else None,
    )


def _losses(stage: StageResult, step: Step) -> Iterator[Row]:
    fidelity, verify = _fidelity(stage), step.options

    def row(label: str, text: str, value: float, error: float, limit: float) -> Row:
        tone = _tone(stage, "outputs", "metric") if value > limit else "plain"
        spent, error = (min(number / (limit or 1e-9), 10) for number in (value, error))
        return Row(
            f"{stage.id}: {label}",
            spent,
            text,
            tone,
            (max(spent - Z_95 * error, 0), spent + Z_95 * error),
            1,
        )

    for name, output in fidelity.outputs.items():
        if loss := output.worst:
            label = f"{short_name(name)}, as {output.kind}" if output.kind else short_name(name)
            yield row(label, str(loss), loss.value, loss.error, loss.limit)
    if isinstance(verify, VerifyOptions) and (name := fidelity.metric or ""):
        metric, score = metric_named(name), fidelity.scores[name]
        text = f"{metric.value(score.baseline)} to {metric.value(score.candidate)}"
        lost = metric.loss(score.baseline, score.candidate)
        yield row(metric.title, text, lost, score.error, verify.allowed_loss(name, fidelity.leeway))


def _pairs(pairs: Sequence[Pair]) -> list[Row]:
    rows = []
    for pair in pairs[:MAX_PAIRS]:
        after: Tone = "bad" if pair.added_ms > 0 else "plain"
        sides: tuple[Tone, Tone] = ("muted", after)
        for cost, tone in zip((pair.before, pair.after), sides, strict=True):
            if cost:
                count = f", {cost.count} ops" if cost.count > 1 else ""
                text = f"{cost.ms:.3g} ms {'before' if tone == 'muted' else 'after'}{count}"
                rows.append(Row(short_name(cost.name), cost.ms, text, tone))
    return rows
