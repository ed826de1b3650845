"""The search's decisions, on made-up models whose layers each add their own time and noise."""

from dataclasses import dataclass, field
from itertools import pairwise

import pytest

from gatecast_stages.options.quantize import Recovery, Remedies
from gatecast_stages.quantization.recovery.blocks import Block
from gatecast_stages.quantization.recovery.preference import Preference
from gatecast_stages.quantization.recovery.search import Search

COUNT = 16
QUIET = [0.01] * COUNT
SCATTERED = [50 if n in (2, 9, 14) else 0.01 for n in range(COUNT)]


def layers_in(runs):
    return {n - 1 for first, last in runs for n in range(first, last + 1)}


@dataclass
class MadeUp:
    noises: list
    speeds: tuple = (0.4,) * COUNT
    """Each layer's time in int8, against its own in float."""
    weights: tuple = (1000,) * COUNT
    border: float = 0.001
    dynamic: float | None = None
    """The share of the noise that ranges found at run time leave."""
    gates: int = 0
    has_profile: bool = True
    made: set = field(default_factory=set)

    def loss(self, remedies, roughly):
        self.made.add(remedies)
        left = dict.fromkeys(layers_in(remedies.float_ops), 0)
        left |= dict.fromkeys(layers_in(remedies.dynamic_ops), self.dynamic)
        return sum(noise * left.get(n, 1) for n, noise in enumerate(self.noise(remedies, True)))

    def noise(self, remedies, truly=False):
        return [(noise if truly else 1) / (1 + remedies.gates / 3) for noise in self.noises]

    def times(self, remedies):
        own = dict.fromkeys(layers_in(remedies.float_ops), 1)
        own |= dict.fromkeys(layers_in(remedies.dynamic_ops), 0.55)
        return [own.get(n, speed) / COUNT for n, speed in enumerate(self.speeds)]

    def ratio(self, remedies):
        floats = layers_in(remedies.float_ops) | layers_in(remedies.dynamic_ops)
        borders = sum(a != b for a, b in pairwise(n in floats for n in range(COUNT)))
        return sum(self.times(remedies)) + self.border * borders + 0.01 * remedies.gates

    def float_ratio(self):
        return 1

    def profile(self, remedies):
        return (self.times(remedies) if remedies else [1] * COUNT) if self.has_profile else []

    def size(self, remedies):
        extra = sum(self.weights[n] for n in layers_in(remedies.float_ops))
        return sum(self.weights) + extra * (1 if remedies.float16 else 3)

    def dynamic_blocks(self, remedies):
        return layers_in(remedies.dynamic_ops)

    def search(self, goal="latency", max_ratio=1, has_time=lambda _: True):
        blocks = [Block({str(n): n + 1}, weights) for n, weights in enumerate(self.weights)]
        preference = Preference(
            goal,
            Recovery(max_ratio=max_ratio, aim=max_ratio and min(max_ratio, 0.9)),
            4 * sum(self.weights),
        )
        self.last = Search(self, blocks, self.gates, self.dynamic is not None, preference, has_time)
        return self.last.run(Remedies())

    def floats(self, **settings):
        return layers_in(self.search(**settings).remedies.float_ops)


def test_it_stops_at_the_first_remedy_that_is_enough():
    (quiet := MadeUp(QUIET, gates=6)).search()
    assert quiet.made == {Remedies()}
    assert MadeUp([0.045] * COUNT, gates=6).search().remedies == Remedies(gates=3)


@pytest.mark.parametrize("has_profile", [True, False])
def test_noisy_layers_are_found_wherever_they_lie(has_profile):
    chosen = MadeUp(SCATTERED, has_profile=has_profile).search()
    assert {2, 9, 14} <= (floats := layers_in(chosen.remedies.float_ops))
    assert len(floats) <= 5
    assert chosen.remedies.float16


def test_noise_that_is_spread_evenly_leaves_as_much_integer_as_pays():
    assert 0.2 < MadeUp([0.1] * COUNT).search().figures.loss <= 1


@pytest.mark.parametrize("has_profile", [True, False])
def test_layers_that_are_slower_in_int8_stay_float(has_profile):
    model = MadeUp(QUIET, speeds=(3,) * 4 + (0.5,) * 12, has_profile=has_profile)
    assert model.floats() == {0, 1, 2, 3}
    assert model.floats(max_ratio=None) == set()


@pytest.mark.parametrize(("border", "floats"), [(0.001, {7}), (0.05, set())])
def test_a_float_layer_has_to_repay_its_borders(border, floats):
    speeds = tuple(2 if n == 7 else 0.6 for n in range(COUNT))
    assert MadeUp(QUIET, speeds, border=border).floats() == floats


@pytest.mark.parametrize(
    ("goal", "floats"), [("latency", {3}), ("size", {8}), ("accuracy", {3, 8})]
)
def test_the_goal_picks_what_stays_float(goal, floats):
    noises = [0.39 if n in (3, 8) else 0.002 for n in range(COUNT)]
    speeds = tuple({3: 0.9, 8: 0.01}.get(n, 0.4) for n in range(COUNT))
    weights = tuple({3: 9000, 8: 10}.get(n, 1000) for n in range(COUNT))
    found = MadeUp([1.5 * noise for noise in noises], speeds, weights).floats(goal=goal)
    assert floats <= found
    assert goal != "size" or 3 not in found


@pytest.mark.parametrize(("left", "dynamic"), [(0.001, True), (0.4, False)])
def test_ranges_are_found_at_run_time_only_where_that_is_right(left, dynamic):
    chosen = MadeUp(SCATTERED, dynamic=left).search()
    assert chosen.figures.loss <= 1
    assert ({2, 9, 14} <= layers_in(chosen.remedies.dynamic_ops)) == dynamic


@pytest.mark.parametrize("goal", ["latency", "accuracy"])
def test_a_right_model_that_is_slow_beats_a_wrong_one(goal):
    assert MadeUp(SCATTERED).search(goal, max_ratio=0.45).figures.loss <= 1


def test_a_hopeless_model_ends_right_and_with_an_integer_layer():
    chosen = (model := MadeUp([0.3] * COUNT, speeds=(2,) * COUNT)).search()
    assert chosen.figures.loss <= 1 < chosen.figures.ratio
    assert len(layers_in(chosen.remedies.float_ops)) == COUNT - 1
    assert len(model.made) <= 6


def test_a_near_miss_that_is_fast_beats_a_hit_that_is_too_slow():
    assert 1 < MadeUp([0.1] * COUNT).search(max_ratio=0.45).figures.loss <= 2


def test_a_near_miss_that_is_fast_beats_a_hit_that_gains_no_speed():
    model = MadeUp([1.5, *QUIET[1:]], speeds=(-8, *[0.99] * (COUNT - 1)))
    assert model.search().figures.ratio < 0.5


def test_ever_closer_candidates_are_kept_for_a_gate_that_refuses():
    chosen = (model := MadeUp([0.1] * COUNT)).search()
    losses = [model.loss(one, False) for one in model.last.closer_than(chosen)]
    assert losses == sorted(losses, reverse=True)
    assert losses[0] < chosen.figures.loss
    assert losses[-1] == pytest.approx(0.1)


def test_no_candidate_starts_after_the_time_is_up():
    (model := MadeUp([0.1] * COUNT)).search(has_time=lambda _: False)
    assert model.made == {Remedies()}
