"""Stands in for the gate's timing, so that a test of its consequences needs no quiet machine."""

from gatecast.gate.report import Timing
from gatecast.measuring import observer


def time_every_pair_at(monkeypatch, ratio):
    """Gives the list that collects the budget of each timing that is taken."""
    limits = []

    def time_pair(_, budget, renew):
        limits.append(budget.max_ratio)
        return Timing(
            baseline_ms=2,
            candidate_ms=2 * ratio,
            ratio=ratio,
            interval=(0.8 * ratio, 1.2 * ratio),
            max_ratio=budget.max_ratio,
            rounds=10,
            decision="pass" if budget.max_ratio > 1.2 * ratio else "fail",
        )

    monkeypatch.setattr(observer, "time_pair", time_pair)
    return limits


def time_models_at(monkeypatch, milliseconds):
    """Takes each model's latency from a function of its `Artifact`."""

    def time_pair(timers, budget, renew):
        models = [timer.__self__.model for timer in timers]
        before, after = map(milliseconds, models)
        ratio, limit = after / before, budget.ratio_limit(before / 1000)
        figures = {"baseline_ms": before, "candidate_ms": after, "interval": (ratio, ratio)}
        decision = "pass" if ratio <= limit else "fail"
        return Timing(**figures, ratio=ratio, max_ratio=limit, rounds=10, decision=decision)

    monkeypatch.setattr(observer, "time_pair", time_pair)
