"""What a comparison of outputs is asked, and what it finds."""

from typing import Annotated, Literal

from pydantic import Field

from gatecast_stages.frozen import Frozen
from gatecast_stages.options import Options


class VerifyOptions(Options):
    """Compare the final model with the source."""

    metric: Literal["top1", "top5"] = "top1"
    """What is scored, where the evaluation data has labels."""
    max_drop: Annotated[float, Field(ge=0, le=1)] = 0.02
    """How much of the metric may be lost: 0.02 is two points."""


class OutputFidelity(Frozen):
    """How close one output of a candidate is to the baseline's."""

    shapes_match: bool = True
    finite: bool = True
    """False where the candidate gives NaN or infinity and the baseline does not."""
    cosine: float = 0.0
    """The mean over samples."""
    sqnr_db: float = 0.0
    max_error: float = 0.0
    gain: float = 1.0
    """The candidate's norm over the baseline's, which a cosine cannot see."""
    agreement: float | None = None
    """For class scores: the share of confident samples with the same top class."""
    confident: int = 0
    """On how many samples the baseline's two best probabilities are over 0.2 apart."""


class Score(Frozen):
    """A metric of both models on the same labelled samples."""

    baseline: float
    candidate: float
    error: float
    """The standard error of the difference."""


class Fidelity(Frozen):
    samples: int
    outputs: dict[str, OutputFidelity]
    scores: dict[str, Score] = Field(default_factory=dict)
