"""Which of two candidates a search prefers, whether they were measured or only forecast."""

from dataclasses import dataclass

from gatecast_stages.options.quantize import Recovery
from gatecast_stages.quantization.recovery.forecast import Figures

COMFORTABLE = 0.4
"""Scales and ranges are fitted to the samples that score them, and do worse on others. So a loss
counts against a candidate from this share of the budget on."""
HARMLESS = 0.05
"""No goal pays for a smaller loss."""
_LOSS_COST = 0.75
"""With it, using up the whole budget counts as being 45% slower."""
_SIZE_COST = {"size": 10.0, "latency": 0.2, "accuracy": 0.2}
"""The share of float's time that the whole float model's bytes count for."""
_SAFELY = 0.96
_RISK = 3
"""The gate times a model again, so time that nears the limit counts so many times more."""


@dataclass(frozen=True)
class Preference:
    goal: str
    budget: Recovery
    float_bytes: int
    """The size of the model with all its weights in float32."""

    @property
    def byte_cost(self) -> float:
        return _SIZE_COST[self.goal] / self.float_bytes

    def limit(self, figures: Figures) -> float:
        """Gives the latency that the gate will allow. Only a smaller model may miss the aim."""
        budget = self.budget
        smaller = figures.size_bytes < (budget.baseline_bytes or self.float_bytes)
        return (None if smaller else budget.aim) or budget.max_ratio or float("inf")

    def price(self, figures: Figures) -> float:
        loss, ratio, size = figures
        limit = self.limit(figures)
        if self.goal == "accuracy":
            late = max(ratio - _SAFELY * min(limit, self.budget.aim or limit), 0)
            return max(loss, HARMLESS) * (1 + self.byte_cost * size) + 10 * late
        cost = ratio + _RISK * max(ratio - _SAFELY * limit, 0) + self.byte_cost * size
        enough = COMFORTABLE if self.goal == "latency" else 0.8
        return cost * (1 + _LOSS_COST * max(loss - enough, 0))

    def rank(self, figures: Figures) -> tuple[int, float]:
        """Sorts those within both budgets first, and a right model before a fast one.

        The search's budget is half of the gate's. So a fast candidate that nearly meets it competes
        with a right one that gains little speed, unless accuracy is the goal.
        """
        fast = figures.ratio <= self.limit(figures) and figures.ratio < float("inf")
        if figures.loss <= 1:
            short = figures.ratio > (self.budget.aim or figures.ratio)
            return int(short) if fast else 2, self.price(figures)
        near = fast and figures.loss <= 2 and self.goal != "accuracy"
        return (1, self.price(figures)) if near else (3, figures.loss)
