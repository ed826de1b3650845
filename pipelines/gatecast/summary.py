"""A result in words and cells, for the terminal and for Prefect alike."""

from gatecast.result import BuildResult, StageResult

COLUMNS = ("stage", "latency", "ratio", "size", "fidelity", "verdict")


def cells(stage: StageResult) -> tuple[str, ...]:
    latency = f"{stage.latency_ms:.3g} ms" if stage.latency_ms else ""
    if stage.latency_ms and stage.latency_ms >= 1000:
        latency = f"{stage.latency_ms / 1000:.3g} s"
    if "ms_per_sample" in stage.facts:
        latency = f"{stage.facts['ms_per_sample']:.3g} ms each"
    ratio = f"{stage.ratio:.2f}" if stage.ratio else ""
    if stage.interval and not stage.facts.get("unchanged"):
        ratio += f" ({stage.interval[0]:.2f}-{stage.interval[1]:.2f})"
    verdict = stage.verdict + (" (cached)" if stage.cached or stage.timing_cached else "")
    return stage.id, latency, ratio, _size(stage.size_bytes), _fidelity(stage), verdict


def remarks(build: BuildResult) -> list[str]:
    """What the user should read below the table."""
    lines = [f"warning: {warning}" for warning in build.warnings]
    for stage in build.stages:
        if stage.verdict == "repaired":
            lines.append(f"{stage.id} was caught: {stage.cause}")
        if stage.repairs:
            lines.append(f"{stage.id} has the repairs: {', '.join(stage.repairs)}")
    last = build.stages[-1]
    if data := last.fidelity.get("data"):
        lines.append(f"Outputs were compared on {last.fidelity['samples']} samples of {data}.")
    if build.artifact:
        if any(stage.attempts for stage in build.stages):
            names = ", ".join(name for stage in build.stages for name in stage.repairs)
            lines.append(f"To skip the search, add to this target: gate: {{repairs: [{names}]}}")
        return [*lines, f"Published {build.artifact}"]
    lines.append(build.message)
    if "latency" in last.failed_checks:
        lines.append("To have this model at any speed, set gate: {latency: warn}, or off.")
    if build.candidate:
        lines.append(f"Nothing was published. To inspect the model: {build.candidate}")
    return [*lines, f"Full log: {last.log}"] if last.log and last.verdict == "error" else lines


def _size(size: int | None) -> str:
    if size is None:
        return ""
    return f"{size / 1e6:.1f} MB" if size >= 1e5 else f"{size / 1e3:.1f} kB"


def _fidelity(stage: StageResult) -> str:
    if "samples" in stage.facts:
        return f"{stage.facts['samples']} samples"
    if not stage.fidelity:
        return "unchanged" if stage.facts.get("unchanged") else ""
    if score := stage.fidelity["scores"].get("top1"):
        return f"top-1 {score['baseline']:.1%} to {score['candidate']:.1%}"
    worst = min(stage.fidelity["outputs"].values(), key=lambda output: output["sqnr_db"])
    if worst["sqnr_db"] >= 50:
        return f"{worst['sqnr_db']:.0f} dB" if worst["max_error"] else "equal"
    agreement = "" if worst["agreement"] is None else f", {worst['agreement']:.0%} agree"
    return f"cos {worst['cosine']:.3f}{agreement}"
