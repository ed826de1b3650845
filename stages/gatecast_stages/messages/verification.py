"""What a comparison of outputs is asked, and what it finds."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, field_validator, model_validator

from gatecast_stages.errors import suggest
from gatecast_stages.frozen import Frozen
from gatecast_stages.messages.metrics import METRICS, metric_named
from gatecast_stages.options import Options

MIN_FAINT_COSINE = 0.9
"""Sparse scores lose more to honest rounding than a whole tensor does."""
SCALE_CHANGE = "of change in its scale"
_METRIC_SCHEMA: dict[str, Any] = {
    "anyOf": [{"enum": list(METRICS)}, {"type": "string", "pattern": r"^.+:\w+$"}, {"type": "null"}]
}


class VerifyOptions(Options):
    """Compare the final model with the source."""

    metric: Annotated[str | None, Field(json_schema_extra=_METRIC_SCHEMA)] = None
    """A metric's name, or `file.py:function`. Default: the usual one for the labels. A function has
    read an output if that is the only one, or if it takes it as `outputs[name]`. Its verdict is
    reused only while the files that it read are unchanged, and never if it read an environment
    variable."""
    max_drop: NonNegativeFloat | None = None
    """How much of the metric may be lost: 0.02 is two points. Default: the metric's own."""
    max_error: NonNegativeFloat | None = None
    """The most by which any value of any output may differ from the source's."""
    output: str | None = None
    """The output that is scored against masks, pictures, transcripts or numbers, if several fit."""
    decode: str | None = None
    """`file.py:function`, which turns a sample's outputs into boxes, a mask, a text or the like.
    For `miou` it returns classes, and for `psnr` an RGB or grey picture from 0 to 1, which cover
    the whole input at any resolution. For `cer` and `wer` it returns the text, for `spearman` the
    score, and for `perplexity` logits of the shape [1, tokens, vocabulary]."""
    box_order: Literal["xyxy", "yxyx", "cxcywh", "xywh"] | None = None
    """For `map`: a box's four values. Default: as the source's boxes meet the true ones."""
    box_units: Literal["pixels", "fractions"] | None = None
    """For `map`: whether boxes are in the input's pixels, or from 0 to 1. Default: likewise."""

    @property
    def own_metric(self) -> str | None:
        return None if self.metric in METRICS else self.metric

    @property
    def code_fields(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("metric",) * bool(self.own_metric) + ("decode",) * bool(self.decode)

    def allowed_loss(self, metric: str, leeway: float = 1) -> float:
        return leeway * metric_named(metric).max_drop if self.max_drop is None else self.max_drop

    @field_validator("metric")
    @classmethod
    def _is_known(cls, metric: str | None) -> str | None:
        if metric is not None and metric not in METRICS and ":" not in metric:
            remedy = suggest(metric, [*METRICS, "file.py:function"])
            raise ValueError(f'unknown metric "{metric}". {remedy}')
        return metric

    @model_validator(mode="after")
    def _suits_the_metric(self) -> Self:
        metric = metric_named(self.metric or "top1")
        if (points := self.max_drop or 0) > 1 and not self.own_metric and metric.unit != "dB":
            raise ValueError(f"max_drop is a share. For {points:g} points, write {points / 100:g}")
        if self.metric and not metric.reader and (self.decode or self.output):
            raise ValueError(f"{self.metric} takes neither `decode` nor `output`. Remove that key")
        if self.decode and (self.output or self.box_order or self.box_units):
            raise ValueError(
                "`decode` replaces `output`, `box_order` and `box_units`. Remove those"
            )
        return self


class FaintChannels(Frozen):
    """A group of an output's channels whose scale is far below that of the rest."""

    axis: int
    count: int
    first: int
    peak: float
    loud_peak: float
    cosine: float
    """Of these channels alone, over all samples."""


class Loss(Frozen):
    """One figure of what an output's users would lose, with its budget."""

    name: str
    """Words that follow the number, such as "of the boxes lost"."""
    value: float
    error: float = 0.0
    """Its standard error."""
    limit: float
    unit: str = "%"
    """With "%", the three numbers are shares."""
    power: int = 1
    """Twice the noise makes it 2 ** power times as large. 0 marks a count of rare events."""

    @property
    def spent(self) -> float:
        """The share of its budget that it uses."""
        return self.value / (self.limit + 1e-9)

    def __str__(self) -> str:
        error = f" (+-{self.amount(float(f'{self.error:.1g}'))})" if self.error else ""
        return f"{self.amount(self.value)}{error} {self.name}"

    def amount(self, number: float) -> str:
        return f"{100 * number:.3g}%" if self.unit == "%" else f"{number:.3g} {self.unit}".strip()


class OutputFidelity(Frozen):
    """How close one output of a candidate is to the baseline's."""

    kind: str | None = None
    """What it was judged as. None after a float conversion, and where only its cosine counts."""
    losses: tuple[Loss, ...] = ()
    """Outputs that are judged together have them on the first."""
    shapes_match: bool = True
    finite: bool = True
    """False where the candidate gives NaN or infinity and the baseline does not."""
    cosine: float = 0.0
    """The mean over samples."""
    cosine_error: float = 0.0
    """Its standard error."""
    sqnr_db: float = 0.0
    sqnr_error_db: float = 0.0
    max_error: float = 0.0
    max_error_risk: float = 1.0
    """The chance that one more sample like these has a larger error."""
    gain: float = 1.0
    """The candidate's norm over the baseline's, which a cosine cannot see."""
    agreement: float | None = None
    """For class scores: the share of confident samples with the same top class."""
    agreement_interval: tuple[float, float] | None = None
    """Wilson's 95% interval."""
    confident: int = 0
    """On how many samples the baseline's two best probabilities are over 0.2 apart."""
    divergence: float | None = None
    """For class scores: the mean Kullback-Leibler divergence of the probabilities."""
    faint: FaintChannels | None = None

    @property
    def worst(self) -> Loss | None:
        return max(self.losses, key=lambda loss: loss.spent, default=None)

    @property
    def noise(self) -> float:
        """The energy of its noise, over the energy that would use up its steadiest budget."""
        steady = [loss.spent ** (2 / loss.power) for loss in self.losses if loss.power]
        faint = (1 - self.faint.cosine) / (1 - MIN_FAINT_COSINE) if self.faint else 0
        return max([faint, *steady]) if self.shapes_match and self.finite else math.inf


class Score(Frozen):
    """A metric of both models on the same samples."""

    baseline: float
    candidate: float
    error: float
    """The standard error of the loss, in the terms of `max_drop`."""

    def excess(self, name: str, limit: float) -> str | None:
        """Describes the loss of the metric of this name, if it is over the limit."""
        metric = metric_named(name)
        if metric.loss(self.baseline, self.candidate) <= limit + 1e-9:
            return None
        moved, move = ("rose", "rise") if metric.lower_is_better else ("fell", "fall")
        values = f"{metric.value(self.baseline)} to {metric.value(self.candidate)}"
        error = metric.amount(float(f"{self.error:.2g}"))
        return f"{name} {moved} from {values} (+-{error}), and may {move} by {metric.amount(limit)}"


class Fidelity(Frozen):
    samples: int
    distinct: int = 0
    """How many of the samples differ from each other."""
    blank: bool = False
    """Whether the baseline finds nothing in any of them, such as no box or no speech."""
    outputs: dict[str, OutputFidelity]
    scores: dict[str, Score] = Field(default_factory=dict)
    metric: str | None = None
    """The one of `scores` that the verdict rests on."""
    leeway: float = 1
    """How many times the metric's default budget the model's workload allows."""
    scored: tuple[str, ...] = ()
    """The outputs that it takes in whole, which need no other check of their closeness."""
    unscored: str | None = None
    """Why there are labels that decide nothing, and what would let them."""
    chance: float | None = None
    """The top-1 of guessing, where the labels are too far from the baseline to judge by."""
    label_shift: int = 0
    """What to add to every label, 1 or -1, where the baseline scores far better with that."""
    reads: dict[str, str] = Field(default_factory=dict)
    """The digest of each path that the user's metric read or sought, from the config's folder."""
    reusable: bool = True
    """False where it also read an environment variable, whose digest is not to be published."""

    @property
    def near_chance(self) -> bool:
        """Whether the baseline does little better than guessing, and no shift of labels is why."""
        return not self.label_shift if self.chance else bool(self.unscored and self.scores)
