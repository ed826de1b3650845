"""What a comparison of outputs is asked, and what it finds."""

import math
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeFloat, field_validator, model_validator

from gatecast_stages.errors import suggest
from gatecast_stages.frozen import Frozen
from gatecast_stages.options import Options

MIN_FAINT_COSINE = 0.9
"""Sparse scores lose more to honest rounding than a whole tensor does."""
SCALE_CHANGE = "of change in its scale"
METRICS = ("top1", "top5", "agreement", "cosine")
_METRIC_SCHEMA: dict[str, Any] = {"anyOf": [{"enum": list(METRICS)}, {"pattern": r"^.+:\w+$"}]}


class VerifyOptions(Options):
    """Compare the final model with the source."""

    metric: Annotated[str, Field(json_schema_extra=_METRIC_SCHEMA)] = "top1"
    """`top1` or `top5` with labels, `agreement` or `cosine` without, or `file.py:function`."""
    max_drop: NonNegativeFloat = 0.02
    """How much of the metric may be lost: 0.02 is two points."""
    max_error: NonNegativeFloat | None = None
    """The most by which any value of any output may differ from the source's."""

    @property
    def code_fields(self) -> tuple[str, ...]:  # type: ignore[override]
        return () if self.metric in METRICS else ("metric",)

    @field_validator("metric")
    @classmethod
    def _is_known(cls, metric: str) -> str:
        if metric not in METRICS and ":" not in metric:
            remedy = suggest(metric, [*METRICS, "file.py:function"])
            raise ValueError(f'unknown metric "{metric}". {remedy}')
        return metric

    @model_validator(mode="after")
    def _drop_is_a_share(self) -> Self:
        if self.metric in METRICS and self.max_drop > 1:
            points = self.max_drop
            raise ValueError(f"max_drop is a share. For {points:g} points, write {points / 100:g}")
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
    """The standard error of the difference."""


class Fidelity(Frozen):
    samples: int
    distinct: int = 0
    """How many of the samples differ from each other."""
    outputs: dict[str, OutputFidelity]
    scores: dict[str, Score] = Field(default_factory=dict)
    chance: float | None = None
    """The top-1 of guessing, where the labels are too far from the baseline to judge by."""
    label_shift: int = 0
    """What to add to every label, 1 or -1, where the baseline scores far better with that."""
    reads: dict[str, str] = Field(default_factory=dict)
    """The digest of each path that the user's metric read or sought, from the config's folder."""
    reusable: bool = True
    """False where it also read an environment variable, whose digest is not to be published."""
