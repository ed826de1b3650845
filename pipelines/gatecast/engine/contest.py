"""Builds the entrants of `best`, drops those that cannot win, and chooses among the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from gatecast.engine.build import Built, build
from gatecast.engine.chain import ChainRunner
from gatecast.engine.standing import Standing, usual_time
from gatecast.gate.budget import WORTHWHILE, Budget
from gatecast.gate.comparison import Comparison
from gatecast.measuring.placement import place
from gatecast.measuring.run_gate import run_gate
from gatecast.planning.entrants import SOURCE
from gatecast.result import Candidate
from gatecast.steps import Chain, Step
from gatecast.system.errors import HaltingError
from gatecast.workers.workspace import Workspace
from gatecast_stages.errors import UnrepeatableError

CLEAR_GAIN = 0.90
"""What it takes to replace the published winner, since its users may have to change runtime."""
_HOPE = 1.05
"""A quick try is a model at its fastest. This allows for the noise of its timing."""
_CHALLENGERS = 3
_NO_SAMPLES = "With samples under data.calibration, int8 and other lower precisions compete too."


def build_best(runner: ChainRunner, chains: Sequence[Chain], published: str | None) -> Built:
    """Gives the winner's build. `published` names an entrant that only a clear gain may replace."""
    contest = _Contest(runner, chains[0].target, published)
    contest.build_all(placed := _in_one_place(runner.workspace, chains))
    first = contest.undecided() or contest.winner() or contest.nearest()
    rest = (one for one in contest.standings if one is not first)
    ranked = [first, *sorted(rest, key=lambda one: (not one.passed, one.cost))]
    first.update(chosen=first.passed)
    result = first.built.result
    left_out = list(_left_out(runner.source.model.format, chains, placed, ranked))
    warnings = (f"{one.target} was left out: {one.cause}" for one in left_out)
    update = {
        "target": contest.target,
        "candidates": (*(one.figures for one in ranked), *left_out),
        # The lines that would pin the winner's search are no options of `best`.
        "advice": () if runner.source.plan.calibration else (_NO_SAMPLES,),
    }
    return replace(first.built, result=result.with_warnings(*warnings).model_copy(update=update))


@dataclass
class _Contest:
    runner: ChainRunner
    target: str
    published: str | None
    standings: list[Standing] = field(default_factory=list)
    """From the plainest model to the most changed."""

    def build_all(self, chains: Sequence[Chain]) -> None:
        """Builds the float entrants. It then tries each quantized one for speed and size alone,
        and finishes those that could still win, the most promising first."""
        quantized = [c for c in chains if _quantizes(c) and c.entrant != self.published]
        for chain in (chain for chain in chains if chain not in quantized):
            self.standings.append(standing := self._built(chain))
            if isinstance(standing.built.outcomes[-1].error, UnrepeatableError):
                return
        if chains[0].goal == "accuracy" and any(s.passed and not s.cost for s in self.standings):
            return
        tries = [self._built(chain, quick=True) for chain in quantized]
        for quick in sorted(tries, key=lambda one: one.cost):
            leader = self._leader()
            if quick.passed and leader and _is_hopeless(quick, leader):
                cause = f"even at its best it is behind {leader.chain.entrant}"
                quick.update(status="dropped", cause=cause)
                self.standings.append(quick)
            else:
                self.standings.append(self._built(quick.chain) if quick.passed else quick)

    def undecided(self) -> Standing | None:
        """Finds an entrant that a noisy timing alone would cost its place: the published one, or a
        source that is better than all that passed."""
        leader = self._leader()
        for one in (one for one in self.standings if one.figures.status == "inconclusive"):
            ahead = leader and one.chain.entrant == SOURCE and one.cost < WORTHWHILE * leader.cost
            if ahead or one.chain.entrant == self.published:
                return one
        return None

    def winner(self) -> Standing | None:
        """Times the finalists against each other. The plainest holds until another beats it."""
        if not (leader := self._leader()):
            return None
        near = [one for one in self._eligible() if one.is_near(leader)]
        holder = next((one for one in near if one.chain.entrant == self.published), near[0])
        others = sorted((one for one in near if one is not holder), key=lambda one: one.time)
        for challenger in sorted(others[:_CHALLENGERS], key=near.index):
            needed = CLEAR_GAIN if holder.chain.entrant == self.published else WORTHWHILE
            if (ratio := self._duel(holder, challenger, needed)) is not None:
                challenger.retime(ratio * holder.time)
                holder = challenger if ratio <= needed else holder
        return holder

    def nearest(self) -> Standing:
        """Gives the entrant whose failure tells most, with the evidence for it."""
        order = ("inconclusive", "rejected", "error")

        def distance(one: Standing) -> tuple[int, int]:
            return order.index(one.figures.status), one.figures.size_bytes or 0

        self.standings.sort(key=distance)
        chain = self.standings[0].chain
        self.standings[0] = Standing.of(chain, build(self.runner, chain))
        return self.standings[0]

    def _leader(self) -> Standing | None:
        return min(self._eligible(), key=lambda one: one.cost, default=None)

    def _eligible(self) -> list[Standing]:
        """Lists those that passed. In the published one's place, a much larger model would be
        stopped as a regression, and then nothing would be published."""
        passed = [one for one in self.standings if one.passed]
        kept = next((one for one in passed if one.chain.entrant == self.published), None)
        regression = self.runner.source.plan.project.config.regression
        if not kept or regression.mode in ("warn", "off"):
            return passed
        most = max(regression.max_growth, 1) * kept.built.model.size_bytes
        return [one for one in passed if one.built.model.size_bytes <= most]

    def _built(self, chain: Chain, quick: bool = False) -> Standing:
        steps = _for_speed_alone(chain) if quick else chain.steps
        built = build(self.runner, _named(replace(chain, steps=steps)), explain=False)
        if isinstance(error := built.outcomes[-1].error, HaltingError):
            raise error
        return Standing.of(chain, built)

    def _duel(self, holder: Standing, challenger: Standing, needed: float) -> float | None:
        """Gives the challenger's latency over the holder's, if they differ and can be timed."""
        old, new = holder.built.model, challenger.built.model
        verify = challenger.built.verified
        if old.identity == new.identity or not (verify and verify.report and verify.report.timings):
            return None
        gate = verify.step.gate.without_absolute_budgets()
        usual = {name: (size,) for name, size in verify.report.timings[0].dims.items()}
        settings = gate.model_copy(update={"outputs": "off", "dims": gate.dims or usual})
        budget = Budget(settings=settings, latency="enforce", max_ratio=needed)
        feed, workspace = self.runner.source.feeds.calibration, self.runner.workspace
        comparison = Comparison(old, new, new.signature, budget, feed, inspect=False)
        name = f"{self.target}: {challenger.chain.entrant} against {holder.chain.entrant}"
        log = workspace.log("final", self.target)
        report, _ = workspace.monitor.perform(name, lambda: run_gate(workspace, comparison, log))
        return usual_time(report.timings, gate) if report.timings else None


def _in_one_place(workspace: Workspace, chains: Sequence[Chain]) -> Sequence[Chain]:
    """Where some entrants run elsewhere, as in a browser, it leaves out those that cannot."""

    def is_remote(chain: Chain) -> bool:
        verify = next(step for step in chain.steps if step.verifies)
        return place(workspace, verify.stage.takes, verify.gate.runtime).remote

    return [*filter(is_remote, chains)] or chains


def _left_out(
    source: str, planned: Sequence[Chain], placed: Sequence[Chain], built: Sequence[Standing]
) -> Iterator[Candidate]:
    """Yields a row for each name in `among` that was not built, with the reason."""
    for name in dict.fromkeys(planned[0].among):
        if name not in (chain.entrant for chain in planned):
            cause = f"no converter leads from {source} to {name}"
        elif name not in (chain.entrant for chain in placed):
            cause = "it cannot run where gate.runtime has the others measured"
        elif name not in (one.chain.entrant for one in built) and built[0].passed:
            cause = "a model passed that loses nothing, and the goal is accuracy"
        else:
            continue
        yield Candidate(target=name, status="dropped", cause=cause)


def _named(chain: Chain) -> Chain:
    """Names a chain as progress and logs should show it."""
    return replace(chain, target=f"{chain.target}.{chain.entrant}")


def _quantizes(chain: Chain) -> bool:
    return any(step.stage.quantizes for step in chain.steps)


def _for_speed_alone(chain: Chain) -> tuple[Step, ...]:
    """Gives the steps of a quick try, which is never published. From `quantize` on, outputs are
    not compared, so that no time goes into recovering accuracy."""
    first = next(n for n, step in enumerate(chain.steps) if step.stage.quantizes)
    quick = (step.with_gate(outputs="off") for step in chain.steps[first:])
    return (*chain.steps[:first], *quick)


def _is_hopeless(quick: Standing, leader: Standing) -> bool:
    if quick.chain.goal == "latency" and not quick.figures.ratio:
        return not quick.is_near(leader)  # Milliseconds drift between gates, and ratios hardly.
    return quick.chain.goal != "accuracy" and quick.cost > _HOPE * leader.cost
