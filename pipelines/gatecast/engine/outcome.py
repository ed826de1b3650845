"""What came of one step, and how that reads in the result."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gatecast.engine.run_stage import Produced
from gatecast.gate.comparison import Comparison
from gatecast.gate.report import GateReport
from gatecast.result import StageResult, Verdict
from gatecast.steps import Step
from gatecast_stages.artifact import Artifact
from gatecast_stages.errors import GatecastError, InputError

SLOW_CALIBRATION = 10
"""Float inferences per calibration sample, past which the result carries a warning."""
_UNFORESEEN = re.compile(r"[A-Z][a-z]\w+: ")
"""How a worker words an exception that is none of gatecast's: it starts with the type."""


@dataclass(frozen=True)
class State:
    """What a chain hands from one step to the next."""

    model: Artifact
    baseline: Artifact
    """The model as it was before any step that a repair inserted."""
    sides: Mapping[str, str] = field(default_factory=dict)
    latency_ms: float | None = None


@dataclass(frozen=True)
class Outcome:
    step: Step
    before: State
    after: State
    log: Path
    produced: Produced | None = None
    comparison: Comparison | None = None
    report: GateReport | None = None
    timing_cached: bool = False
    gate_seconds: float = 0.0
    error: GatecastError | None = None

    @property
    def verdict(self) -> Verdict:
        return "error" if self.error else self.report.decision if self.report else "pass"

    @property
    def changed_nothing(self) -> bool:
        return bool(self.step.stage.gives) and self.after.model.digest == self.before.model.digest

    @property
    def warnings(self) -> list[str]:
        found = [*(self.report.warnings if self.report else ())]
        found += self.produced.record.product.warnings if self.produced else ()
        if (cost := self._facts().get("inferences_per_sample", 0)) > SLOW_CALIBRATION:
            found.append(f"each sample took as long as {cost:.0f} float inferences")
        return [f"{self.step.id}: {text}" for text in found]

    def samples_of(self, model: Artifact) -> int:
        """Counts the different, real samples on which this step's gate has judged a model."""
        seen, fidelity = self.comparison, self.report.fidelity if self.report else None
        judged = seen and seen.feed.path and seen.candidate.digest == model.digest
        return fidelity.distinct if fidelity and judged and not fidelity.blank else 0

    def row(self) -> StageResult:
        report, produced = self.report or GateReport(), self.produced
        has_model = bool(self.step.stage.gives) or self.step.verifies
        same = self.changed_nothing and not self.error and not report.timings
        row = StageResult.of_gate(self.step.id, report).model_copy(
            update={
                "cached": produced.cached if produced else self.timing_cached,
                "seconds": produced.record.seconds if produced and not produced.cached else 0.0,
                "gate_seconds": self.gate_seconds,
                "size_bytes": self.after.model.size_bytes if has_model and not self.error else None,
                "repairs": self.step.repairs,
                "timing_cached": self.timing_cached,
                "facts": self._facts() | ({"unchanged": True} if same else {}),
                "log": self.log if self.log.exists() else None,
            }
        )
        if self.error:
            bad_input = isinstance(self.error, InputError)
            broken = {"verdict": "error", "cause": self._cause(), "bad_input": bad_input}
            return row.model_copy(update=broken)
        unmoved = {"latency_ms": self.after.latency_ms, "ratio": 1.0, "interval": (1.0, 1.0)}
        return row.model_copy(update=unmoved) if same else row

    def _cause(self) -> str:
        """An error that nobody foresaw comes as a library's own words, which say nothing to do."""
        stage, text = self.step.stage, str(self.error)
        if not (stage.takes and _UNFORESEEN.match(text)) or self.step.options.code_fields:
            return text
        remedy = "Choose another `via` or target" if stage.converts else "Choose another target"
        return f"{stage.via or stage.kind} broke on this model ({text}). {remedy}, or report it"

    def _facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = dict(self.produced.record.product.facts if self.produced else {})
        if "ms_per_sample" in facts and self.before.latency_ms:
            facts["inferences_per_sample"] = facts["ms_per_sample"] / self.before.latency_ms
        return facts | ({"against_source": True} if self.step.verifies else {})
