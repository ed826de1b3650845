"""What a gate is asked, and what it sees before any of it is judged."""

from dataclasses import dataclass, field

from gatecast.gate.budget import Budget
from gatecast.gate.report import Timing
from gatecast.gate.sizes import sizes_for
from gatecast_stages.artifact import Artifact, Signature
from gatecast_stages.measurements import Execution, Layer, Loaded
from gatecast_stages.samples.feed import Feed
from gatecast_stages.verification import Fidelity


@dataclass(frozen=True)
class Comparison:
    baseline: Artifact
    candidate: Artifact
    expected: Signature
    """What the candidate's signature has to be."""
    budget: Budget
    feed: Feed
    evaluation: bool = False
    """Whether the feed is evaluation data, which is read whole."""
    own_inputs: bool = False
    """Whether the candidate takes other inputs, which are then generated for it."""

    @property
    def sizes(self) -> list[dict[str, int]]:
        inputs = (*self.baseline.signature.inputs, *self.expected.inputs)
        return sizes_for(Signature(inputs=inputs, outputs=()), self.budget.settings.dims)

    def feeds(self, dims: dict[str, int]) -> tuple[Feed, Feed]:
        """The baseline's and the candidate's."""
        feed = self.feed.model_copy(update={"dims": dims})
        return feed, Feed(inputs=self.expected.inputs, dims=dims) if self.own_inputs else feed


@dataclass
class Side:
    """What was seen of one model."""

    model: Artifact
    loaded: Loaded | None = None
    peak_bytes: int | None = None
    execution: Execution | None = None
    layers: list[Layer] = field(default_factory=list)


@dataclass
class Observations:
    before: Side
    after: Side
    timings: list[Timing] = field(default_factory=list)
    fidelity: Fidelity | None = None
    hung: str | None = None
    """How the candidate was stopped, if it was."""
    same_machine: bool = True

    @property
    def slowest(self) -> Timing | None:
        """The worst of the timings that are over their budget."""
        slow = (timing for timing in self.timings if timing.decision == "fail")
        return max(slow, key=lambda timing: timing.ratio / timing.max_ratio, default=None)
