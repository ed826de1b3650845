"""What a gate is asked, and what it sees before any of it is judged."""

from dataclasses import dataclass, field
from itertools import product
from typing import Self

from gatecast.gate.budget import Budget
from gatecast.gate.report import GateReport, Timing
from gatecast.gate.sizes import sizes_for
from gatecast_stages.artifact import Artifact, Ending, Signature
from gatecast_stages.messages.feed import Feed
from gatecast_stages.messages.measurements import Execution, Generation, Layer, Loaded
from gatecast_stages.messages.verification import Fidelity

FLOAT_SAMPLES = 4
"""A float conversion is right or wrong on any input, so a few are enough."""
_FLOAT_CHOICE = 500
"""Drawing them reads the start of each file, which takes seconds in a large folder."""


@dataclass(frozen=True)
class Recording:
    """The inputs on which two models' outputs are compared."""

    feed: Feed
    limit: int | None
    """On how many samples, at most. None stands for all."""
    sizes: list[dict[str, int]]
    """One sample is also run at each of these."""
    among: int | None = None
    """Where they are drawn from only so many of the first."""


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
    earlier: tuple[GateReport, ...] = ()
    """What other gates of this run have found of these two models."""
    reference: Artifact | None = None
    """The source, where the baseline is an exact conversion of it. Outputs that are close enough to
    the source's spare the baseline its run."""
    inspect: bool = True
    """Whether a gate that passes also notes what the runtime executes."""

    @property
    def endings(self) -> tuple[Ending, ...]:
        """How the outputs are made. The earliest graph shows that best, before any rewrite."""
        return self.baseline.endings or self.candidate.endings

    @property
    def as_expected(self) -> Artifact:
        """The candidate with the expected signature, whose encodings its file does not hold."""
        return self.candidate.model_copy(update={"signature": self.expected})

    @property
    def recording(self) -> Recording:
        few = self.budget.settings.samples if self.budget.lossy else FLOAT_SAMPLES
        feed, among = self.feeds(self.sizes[0])[0], None if self.budget.lossy else _FLOAT_CHOICE
        return Recording(feed, None if self.evaluation else few, self.sizes, among)

    def repeats(self, earlier: Self) -> bool:
        """Whether both time the same two models in the same way, whatever their budgets."""

        def setting(one: Self) -> tuple[object, ...]:
            models = (one.baseline.digest, one.candidate.digest, one.expected)
            return *models, one.budget.latency, one.budget.settings.runtime, bool(one.feed.path)

        return setting(self) == setting(earlier)

    def passed_timing(self, threads: int, dims: dict[str, int]) -> Timing | None:
        """Finds an earlier gate's timing that passed, which holds for any budget no tighter."""
        timings = (timing for report in self.earlier for timing in report.timings)
        for timing in (timing for timing in timings if timing.decision == "pass"):
            limit = self.budget.ratio_limit(timing.baseline_ms / 1000)
            if (timing.threads, timing.dims) == (threads, dims) and timing.max_ratio <= limit:
                return timing.model_copy(update={"max_ratio": limit})
        return None

    @property
    def conditions(self) -> list[tuple[int, dict[str, int]]]:
        """Each thread count and size at which the models are timed."""
        settings = self.budget.settings
        return list(product(settings.threads, self.sizes)) if self.budget.latency != "off" else []

    @property
    def known_starts(self) -> tuple[Loaded, ...] | None:
        """How both models started, if a gate has timed them just so and that still holds."""
        if self.conditions and all(self.passed_timing(*each) for each in self.conditions):
            for report in self.earlier:
                if [(one.threads, one.dims) for one in report.timings] == self.conditions:
                    return report.starts
        return None

    @property
    def sizes(self) -> list[dict[str, int]]:
        inputs = (*self.baseline.signature.inputs, *self.expected.inputs)
        signature = Signature(inputs=inputs, outputs=())
        return sizes_for(signature, self.budget.settings.dims, self.feed.survey.sizes)

    def feeds(self, dims: dict[str, int]) -> tuple[Feed, Feed]:
        """Gives the baseline's feed and the candidate's, at these sizes."""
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
    generations: list[Generation] = field(default_factory=list)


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
