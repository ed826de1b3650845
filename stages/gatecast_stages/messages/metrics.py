"""The table of `verify`'s metrics, and the labels that they are scored against."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from gatecast_stages.frozen import Frozen

TruthKind = Literal["boxes", "pictures", "transcripts", "numbers"]
SCORING = "scoring"
"""The toolchain with the libraries that some metrics need."""
_UNITS = "gatecast_stages.metrics.labelled"


class Truth(Frozen):
    """Labels that are no classes, in the order of the samples."""

    kind: TruthKind
    samples: list[str]
    """The file of each sample."""
    values: list[Any]
    """For each: its `Objects`, the path of a picture, a text or a number."""
    categories: dict[int, str] = Field(default_factory=dict)
    """The names that the labels give to the boxes' classes."""
    class_names: tuple[str, ...] = ()
    """The model's, by index."""
    alphabet: tuple[str, ...] = ()


class Objects(Frozen):
    """The true boxes of one picture."""

    boxes: list[tuple[float, float, float, float, int, bool]]
    """Left, top, right, bottom, the class, and whether it is a crowd."""
    size: tuple[float, float] | None = None
    """The width and height that they were drawn on: 1 for fractions, and None for the file's."""


@dataclass(frozen=True)
class Metric:
    """Says how a metric is scored, shown and judged."""

    title: str
    max_drop: float = 0.02
    unit: Literal["%", "dB", "ratio", ""] = "%"
    """With "ratio", a loss is a share of the baseline's value."""
    lower_is_better: bool = False
    truth: TruthKind | None = None
    reader: str = ""
    """The `Reader` that reduces a sample's outputs to a row."""
    formula: str = ""
    """The `Formula` that gives the metric from those rows."""

    @property
    def needs_libraries(self) -> bool:
        return self.formula.startswith("libraries:")

    @property
    def code(self) -> tuple[str, ...]:
        """Its reader and its formula as `module:attribute`, if it has them."""
        return tuple(f"{_UNITS}.{name}" for name in (self.reader, self.formula) if name)

    def loss(self, baseline: float, candidate: float) -> float:
        """Gives how much worse the candidate is, in the terms of `max_drop`."""
        worse = candidate - baseline if self.lower_is_better else baseline - candidate
        return worse / baseline if self.unit == "ratio" else worse

    def value(self, number: float) -> str:
        return {"%": f"{number:.1%}", "dB": f"{number:.2f} dB"}.get(self.unit, f"{number:.4g}")

    def amount(self, loss: float) -> str:
        shares = {"%": f"{100 * loss:.3g} points", "ratio": f"{100 * loss:.3g}%"}
        return shares.get(self.unit, f"{loss:.3g} {self.unit}".strip())


METRICS = {
    "top1": Metric("top-1"),
    "top5": Metric("top-5"),
    "agreement": Metric("agreement"),
    "cosine": Metric("cosine", unit=""),
    "map": Metric("mAP", truth="boxes", reader="objects:Detections", formula="libraries:mean_ap"),
    "miou": Metric("mIoU", truth="pictures", reader="masks:Masks", formula="masks:mean_iou"),
    "psnr": Metric("PSNR", 0.5, "dB", False, "pictures", "pictures:Pictures", "pictures:psnr"),
    "cer": Metric("CER", 0.01, "%", True, "transcripts", "transcripts:Letters", "libraries:errors"),
    "wer": Metric("WER", 0.02, "%", True, "transcripts", "transcripts:Words", "libraries:errors"),
    "spearman": Metric("Spearman", 0.02, "", False, "numbers", "ranks:Ranks", "libraries:spearman"),
    "perplexity": Metric(
        "perplexity", 0.05, "ratio", True, None, "tokens:NextTokens", "tokens:perplexity"
    ),
}


def metric_named(name: str) -> Metric:
    """Gives a built-in metric, or the terms of a function of the user's."""
    return METRICS.get(name) or Metric(name.rpartition(":")[2], unit="")
