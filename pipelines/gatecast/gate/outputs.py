"""Whether a model's outputs are close enough to the baseline's."""

from gatecast.gate.budget import Budget
from gatecast_stages.artifact import Workload
from gatecast_stages.errors import InputError
from gatecast_stages.messages.metrics import metric_named
from gatecast_stages.messages.verification import (
    MIN_FAINT_COSINE,
    SCALE_CHANGE,
    Fidelity,
    OutputFidelity,
)

MIN_SAMPLES = 8
"""The gate gets every second calibration sample, so twice as many are asked for."""
MIN_LABELS = 100
"""With fewer, a metric alone cannot tell a fall of 2 points from one of 10."""


class EvidenceError(InputError):
    """The data cannot show what a quantization loses. A float model needs no such proof."""


def judge_outputs(fidelity: Fidelity, budget: Budget) -> dict[str, str]:
    """The failed checks, each with what was found."""
    failures = {}
    if (verify := budget.verify) and (metric := fidelity.metric):
        excess = fidelity.scores[metric].excess(
            metric, verify.allowed_loss(metric, fidelity.leeway)
        )
        failures = {"metric": excess} if excess else {}
    # Among a few labels, a large loss can flip none. Then closeness has to hold too.
    few = budget.sole_evidence and fidelity.distinct < MIN_LABELS
    scored = () if few and verify and not verify.own_metric else fidelity.scored
    problems = [
        f'output "{name}" {problem}'
        for name, output in fidelity.outputs.items()
        if (problem := _problem(output, budget, scored=name in scored))
    ]
    return failures | ({"outputs": "; ".join(problems)} if problems else {})


def output_warnings(fidelity: Fidelity, budget: Budget) -> list[str]:
    """Warns where the verdict does not rest on the metric that the config may think it does."""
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
    if fidelity.unscored:
        return [f"{fidelity.unscored}. The verdict rests on the closeness of outputs alone"]
    if verify.metric and verify.metric not in fidelity.scores:
        return [f"{verify.metric} was not scored. It needs labels in `data.evaluation`"]
    return []


def _problem(output: OutputFidelity, budget: Budget, scored: bool) -> str | None:
    settings = budget.settings
    if not output.shapes_match:
        return "has another shape when the model runs"
    if not output.finite:
        return "has NaN or infinity where the baseline has none"
    limit = budget.verify.max_error if budget.verify else None
    if limit is not None and output.max_error > limit:
        return f"differs by up to {output.max_error:.3g}, and may by {limit:g}"
    floor = 1 if settings.min_cosine is None else settings.min_cosine
    if (faint := output.faint) and faint.cosine < min(MIN_FAINT_COSINE, floor):
        return (
            f"joins values of up to {faint.loud_peak:.3g} with {faint.count} channels of up to "
            f"{faint.peak:.2g} (axis {faint.axis}, from channel {faint.first}), and those are "
            f"lost: their cosine with the baseline is {faint.cosine:.2f}"
        )
    if not budget.lossy and output.sqnr_db < settings.min_sqnr_db:
        return (
            f"differs by up to {output.max_error:.3g}: its signal-to-noise ratio is "
            f"{output.sqnr_db:.0f} dB, and must be {settings.min_sqnr_db:g}"
        )
    # A metric says more than closeness does, but it may not see a scale either.
    over = [o for o in output.losses if o.spent > 1 and (not scored or o.name == SCALE_CHANGE)]
    if not over:
        return None
    loss = max(over, key=lambda loss: (loss is output.losses[0], loss.spent))
    kind = f"({output.kind}) " if output.kind else ""
    return f"{kind}has {loss}, and may have {loss.amount(loss.limit)}"


def check_evidence(samples: int, budget: Budget, workload: Workload | None = None) -> None:
    """Stops a build whose verdict would rest on too few different, real samples."""
    least = min(MIN_SAMPLES, budget.settings.samples)
    if budget.needs_samples and samples < least and workload:
        more = "a few thousand words" if workload.takes == "text" else f"{2 * least} clips or more"
        raise InputError(
            f"there is too little {workload.takes} to show what quantization loses. Give {more}"
        )
    if budget.needs_samples and samples < least:
        raise InputError(
            f"the gate had only {samples} different samples, which cannot show what "
            f"this quantization loses. Give at least {2 * least} in `data.calibration`, and "
            "better 100 or more. A dynamic or an 8-bit weight-only target needs none"
        )


def check_findings(fidelity: Fidelity) -> None:
    """Stops where a quantized model that never finds anything would pass."""
    if fidelity.blank:
        raise EvidenceError(
            f"the source finds nothing in the gate's {fidelity.samples} samples, so a model that "
            "never finds anything would pass. Give samples that show what it looks for, prepared "
            "as in training. If its outputs are amounts, or you cut them below 0.2, say so with "
            "`kind` or `threshold` in `gate.kinds`"
        )


def check_labels(fidelity: Fidelity) -> None:
    """Stops where labels belie the scaling of pixels, which a quantization rests on."""
    if fidelity.near_chance:
        name, score = next(iter(fidelity.scores.items()))
        decoding = "" if fidelity.chance else ", and how `verify` decodes the outputs"
        raise EvidenceError(
            f"the source's {name} is {metric_named(name).value(score.baseline)}, which is little "
            "better than guessing, so either `data.image` or the labels are wrong. Check the "
            f"scaling and the channel order{decoding}. If those are right, correct the labels or "
            "leave them out"
        )
