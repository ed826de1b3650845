"""Whether a model's outputs are close enough to the baseline's."""

from gatecast.gate.budget import Budget
from gatecast_stages.verification import Fidelity, OutputFidelity

MIN_CONFIDENT_SHARE = 0.2
MIN_CONFIDENT = 5
MAX_GAIN = 1.5
"""Neither a cosine nor a top class changes when an output is scaled."""


def judge_outputs(fidelity: Fidelity, budget: Budget) -> dict[str, str]:
    """The failed checks, each with what was found."""
    failures = {}
    score = fidelity.scores.get(budget.verify.metric) if budget.verify else None
    if budget.verify and score and score.baseline - score.candidate > budget.verify.max_drop + 1e-9:
        failures["metric"] = (
            f"{budget.verify.metric} fell from {score.baseline:.1%} to {score.candidate:.1%}, "
            f"and may fall by {100 * budget.verify.max_drop:g} points"
        )
    problems = [
        f'output "{name}" {problem}'
        for index, (name, output) in enumerate(fidelity.outputs.items())
        if (problem := _problem(output, fidelity.samples, budget, index, scored=bool(score)))
    ]
    return failures | ({"outputs": "; ".join(problems)} if problems else {})


def scores_classes(output: OutputFidelity, samples: int, known: bool | None) -> bool:
    """Where the model does not say, an output is taken for class scores if it is often decisive."""
    needed = MIN_CONFIDENT if known else max(MIN_CONFIDENT, MIN_CONFIDENT_SHARE * samples)
    return known is not False and output.confident >= needed


def _problem(
    output: OutputFidelity, samples: int, budget: Budget, index: int, scored: bool
) -> str | None:
    settings = budget.settings
    if not output.shapes_match:
        return "has another shape when the model runs"
    if not output.finite:
        return "has NaN or infinity where the baseline has none"
    if not budget.lossy:
        if output.sqnr_db >= settings.min_sqnr_db:
            return None
        return (
            f"differs by up to {output.max_error:.3g}: its signal-to-noise ratio is "
            f"{output.sqnr_db:.0f} dB, and must be {settings.min_sqnr_db:g}"
        )
    if not 1 / MAX_GAIN <= output.gain <= MAX_GAIN:
        return f"is {output.gain:.2g} times as large as the baseline's"
    if scored and index == 0:
        return None  # Labels say more than closeness does.
    if scores_classes(output, samples, budget.classifier if index == 0 else None):
        if (output.agreement or 0) >= settings.min_agreement:
            return None
        return (
            f"has the same top class on {output.agreement:.1%} of {output.confident} confident "
            f"samples, and needs {settings.min_agreement:.0%}"
        )
    if output.cosine >= settings.min_cosine:
        return None
    return f"has a cosine of {output.cosine:.3f} with the baseline, and needs {settings.min_cosine}"
