"""Runs a gate: loads both models, compares and times them, and keeps the report."""

from dataclasses import dataclass
from pathlib import Path

from gatecast import machine
from gatecast.digests import digest_code, digest_of
from gatecast.gate import diagnosis, signature
from gatecast.gate.budget import Budget
from gatecast.gate.outputs import judge_outputs
from gatecast.gate.report import GateReport, Timing
from gatecast.gate.sizes import sizes_for
from gatecast.gate.subject import Subject, SubjectError, modules_for, subject
from gatecast.gate.timing import time_pair
from gatecast.workspace import Workspace
from gatecast_stages.artifact import Artifact, Signature
from gatecast_stages.catalog import format_named
from gatecast_stages.errors import StageError
from gatecast_stages.measurements import Execution, RuntimeSettings
from gatecast_stages.samples.feed import Feed
from gatecast_stages.verification import Fidelity

FLOAT_SAMPLES = 4
"""A float conversion is right or wrong on any input, so a few are enough."""


@dataclass(frozen=True)
class Comparison:
    baseline: Artifact
    candidate: Artifact
    expected: Signature
    """What the candidate's signature has to be."""
    budget: Budget
    feed: Feed
    evaluation: bool = False
    """Whether the feed is evaluation data, which is read whole."""


def run_gate(workspace: Workspace, comparison: Comparison, log: Path) -> tuple[GateReport, bool]:
    """The report, and whether it came from the store."""
    baseline, candidate = comparison.baseline, comparison.candidate
    if changed := signature.difference(comparison.expected, candidate.signature):
        return GateReport(failures={"signature": changed}), False
    candidate = candidate.model_copy(update={"signature": comparison.expected})
    formats = (baseline.format, candidate.format)
    key = digest_of(
        baseline.identity,
        candidate.identity,
        comparison.budget.model_dump_json(),
        comparison.feed.identity,
        comparison.evaluation,
        [workspace.toolchain(format_named(format).toolchain).digest for format in formats],
        digest_code([__name__, *(module for format in formats for module in modules_for(format))]),
    )
    shelf = f"measurements/{machine.fingerprint()}"
    if workspace.reuse and (stored := workspace.store.read(shelf, key, GateReport)):
        return stored, True
    seconds = comparison.budget.settings.time_limit
    with (
        subject(workspace, baseline, log, seconds) as first,
        subject(workspace, candidate, log, seconds) as second,
    ):
        try:
            report = _measure(first, second, comparison)
        except SubjectError as error:
            if error.subject is first:
                raise StageError(f"its input does not run: {error}") from None
            return GateReport(failures={"runs": f"the model does not run: {error}"}), False
    if report.decision != "inconclusive":
        workspace.store.write(shelf, key, report)
    return report, False


def _measure(baseline: Subject, candidate: Subject, comparison: Comparison) -> GateReport:
    budget, both = comparison.budget, (baseline, candidate)
    sizes = sizes_for(baseline.model.signature, budget.settings.dims)
    feed = comparison.feed.model_copy(update={"dims": sizes[0]})
    fidelity = None
    with machine.working():
        loaded = [side.load(RuntimeSettings(threads=budget.settings.threads)) for side in both]
        if budget.settings.outputs != "off":
            few = budget.settings.samples if budget.lossy else FLOAT_SAMPLES
            limit = None if comparison.evaluation else few
            expected, found = (side.outputs(feed, limit, sizes) for side in both)
            fidelity = candidate.compare(expected, found, budget.verify)
    timings = []
    for dims in sizes if budget.latency != "off" else ():
        with machine.quiet():
            for side in both:
                side.choose_inputs(feed, dims)
            timings.append(time_pair(baseline.time, candidate.time, budget, dims))
    slow = any(timing.decision == "fail" for timing in timings)
    with machine.working():
        before, after = baseline.execution() if slow else Execution(), candidate.execution()
    report = _judge(budget, timings, fidelity, before, after)
    facts = {"runtimes": tuple(side.runtime for side in loaded), "data": _data_name(comparison)}
    return report.model_copy(update=facts)


def _judge(
    budget: Budget,
    timings: list[Timing],
    fidelity: Fidelity | None,
    before: Execution,
    after: Execution,
) -> GateReport:
    failures: dict[str, str] = {}
    warnings: list[str] = []
    unclear = next((timing for timing in timings if timing.decision == "inconclusive"), None)
    if slow := [timing for timing in timings if timing.decision == "fail"]:
        cause = diagnosis.slowdown(max(slow, key=lambda timing: timing.ratio), before, after)
        if budget.latency == "enforce":
            failures["latency"] = cause
        elif budget.latency == "warn":
            warnings.append(cause)
    return GateReport(
        failures=failures | (judge_outputs(fidelity, budget) if fidelity else {}),
        inconclusive=_too_noisy(unclear) if unclear and budget.latency == "enforce" else None,
        warnings=tuple(warnings),
        timings=tuple(timings),
        fidelity=fidelity,
        execution=after,
    )


def _too_noisy(timing: Timing) -> str:
    low, high = timing.interval
    return (
        f"the machine is too noisy: after {timing.rounds} rounds the ratio lies between "
        f"{low:.2f} and {high:.2f}, and the budget is {timing.max_ratio:.2f}"
    )


def _data_name(comparison: Comparison) -> str:
    if comparison.evaluation:
        return "evaluation data"
    return "calibration data" if comparison.feed.path else "generated inputs"
