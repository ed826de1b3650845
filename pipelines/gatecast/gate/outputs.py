"""Whether a model's outputs are close enough to the baseline's."""

import hashlib
from pathlib import Path

from gatecast.gate.budget import Budget
from gatecast_stages.messages.verification import (
    MIN_CONFIDENT,
    MIN_CONFIDENT_SHARE,
    Fidelity,
    OutputFidelity,
    Score,
    VerifyOptions,
)

MAX_GAIN = 1.5
"""Neither a cosine nor a top class changes when an output is scaled."""
DIVERGENCE_PER_DISAGREEMENT = 3
"""On a hundred samples, a model that has lost several points of top-1 can agree by luck. The
divergence of its probabilities is far steadier."""
MIN_FAINT_COSINE = 0.9
"""Sparse scores lose more to honest rounding than a whole tensor does."""


def judge_outputs(fidelity: Fidelity, budget: Budget) -> dict[str, str]:
    """The failed checks, each with what was found."""
    failures = {}
    verify, score = budget.verify, _score(fidelity, budget)
    if verify and score and score.baseline - score.candidate > verify.max_drop + 1e-9:
        failures["metric"] = _fall(verify, score)
    problems = [
        f'output "{name}" {problem}'
        for index, (name, output) in enumerate(fidelity.outputs.items())
        if (problem := _problem(output, fidelity.samples, budget, index, scored=bool(score)))
    ]
    return failures | ({"outputs": "; ".join(problems)} if problems else {})


def output_warnings(fidelity: Fidelity, budget: Budget) -> list[str]:
    """Where the verdict does not rest on the metric that the config may think it does."""
    if not (verify := budget.verify):
        return []
    if fidelity.chance is not None:
        doubt = f"guessing gives {fidelity.chance:.1%}. Check the labels and `data.image`"
        if fidelity.label_shift:
            doubt = (
                f"far higher with {fidelity.label_shift:+d} on each label, so they seem off by "
                "one. Classes count from 0, and a background class counts"
            )
        return [
            f"the source's top1 is {fidelity.scores['top1'].baseline:.1%}, and {doubt}. "
            "The verdict rests on the closeness of outputs, not on these labels"
        ]
    if "metric" in verify.model_fields_set and verify.metric not in fidelity.scores:
        return [f"{verify.metric} was not scored. It needs labels in `data.evaluation`"]
    return []


def metric_unchanged(fidelity: Fidelity | None, folder: Path) -> bool:
    """Whether all that the user's metric read is known to be as it was."""
    if not fidelity:
        return True
    reads = ((folder / name, digest) for name, digest in fidelity.reads.items())
    return fidelity.reusable and all(
        path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == digest
        for path, digest in reads
    )


def _score(fidelity: Fidelity, budget: Budget) -> Score | None:
    if not budget.verify or fidelity.chance is not None:
        return None
    return fidelity.scores.get(budget.verify.metric)


def _fall(verify: VerifyOptions, score: Score) -> str:
    if verify.code_fields or verify.metric == "cosine":
        values = f"{score.baseline:.4g} to {score.candidate:.4g} (±{score.error:.2g})"
        return f"{verify.metric} fell from {values}, and may fall by {verify.max_drop:g}"
    values = f"{score.baseline:.1%} to {score.candidate:.1%} (±{100 * score.error:.1f})"
    return f"{verify.metric} fell from {values}, and may fall by {100 * verify.max_drop:g} points"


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
    limit = budget.verify.max_error if budget.verify else None
    if limit is not None and output.max_error > limit:
        return f"differs by up to {output.max_error:.3g}, and may by {limit:g}"
    if (faint := output.faint) and faint.cosine < min(MIN_FAINT_COSINE, settings.min_cosine):
        return (
            f"joins values of up to {faint.loud_peak:.3g} with {faint.count} channels of up to "
            f"{faint.peak:.2g} (axis {faint.axis}, from channel {faint.first}), and those are "
            f"lost: their cosine with the baseline is {faint.cosine:.2f}"
        )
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
        return None  # The metric says more than closeness does.
    if scores_classes(output, samples, budget.classifier if index == 0 else None):
        return _class_problem(output, settings.min_agreement)
    if output.cosine >= settings.min_cosine:
        return None
    digits = next((n for n in range(3, 12) if round(output.cosine, n) < settings.min_cosine), 12)
    needs = f"and needs {settings.min_cosine}"
    return f"has a cosine of {output.cosine:.{digits}f} with the baseline, {needs}"


def _class_problem(output: OutputFidelity, min_agreement: float) -> str | None:
    if (output.agreement or 0) < min_agreement:
        return (
            f"has the same top class on {output.agreement:.1%} of {output.confident} confident "
            f"samples, and needs {min_agreement:.0%}"
        )
    limit = DIVERGENCE_PER_DISAGREEMENT * max(1 - min_agreement, 0.01)
    if min_agreement and (output.divergence or 0) > limit:
        return (
            f"has probabilities that diverge from the baseline's by {output.divergence:.2f}, "
            f"and min_agreement: {min_agreement:g} allows {limit:.2f}"
        )
    return None
