"""Each range method, on distributions whose right answer is known."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatecast_stages.calibration.ranges import choose_ranges
from gatecast_stages.calibration.statistics import Statistics, bins_of

METHODS = ["mean", "minmax", "percentile", "entropy", "mse"]
SHAPE = (100, 4000)


def observed(samples):
    statistics = Statistics.empty(["x"], histograms=True)
    for sample in np.asarray(samples, np.float32):
        statistics.add(np.array([[sample.min(), sample.max()]]), [(bins_of(sample), 1)])
    return statistics


def range_of(samples, method, **options):
    return choose_ranges(observed(samples), method, **options).get("x")


def squared_error(values, low, high, levels):
    step = (high - low) / (levels - 1)
    return np.mean((np.rint(values.clip(low, high) / step) * step - values) ** 2)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_minmax_and_mean_are_exact():
    samples = [[-1, 2], [-3, 4], [-2, 90]]
    assert range_of(samples, "minmax") == (-3, 90)
    assert range_of(samples, "mean") == (-2, 32)


@pytest.mark.parametrize(("percentile", "sigmas"), [(99, 2.326), (99.9, 3.090)])
def test_percentiles_of_a_normal_distribution(random, percentile, sigmas):
    found = range_of(random.standard_normal(SHAPE), "percentile", percentile=percentile)
    assert found == pytest.approx((-sigmas, sigmas), rel=0.02)


def test_the_hundredth_percentile_is_minmax(random):
    samples = random.standard_normal(SHAPE)
    assert range_of(samples, "percentile", percentile=100) == range_of(samples, "minmax")


@pytest.mark.parametrize("levels", [16, 256])
@pytest.mark.parametrize("distribution", ["laplace", "exponential", "normal"])
def test_mse_is_as_good_as_a_search_on_the_values(random, distribution, levels):
    samples = getattr(random, distribution)(size=SHAPE)
    low, high = min(samples.min(), 0), samples.max()
    shares = np.linspace(0.2, 1, 17)
    best = min(squared_error(samples, low * share, high * share, levels) for share in shares)
    assert squared_error(samples, *range_of(samples, "mse", levels=levels), levels) < 1.05 * best


@pytest.mark.parametrize("method", METHODS)
def test_a_uniform_distribution_is_not_clipped(random, method):
    assert range_of(random.uniform(-1, 3, SHAPE), method) == pytest.approx((-1, 3), rel=0.03)


@pytest.mark.parametrize("method", ["mean", "percentile", "entropy"])
@pytest.mark.parametrize("relu", [False, True])
def test_one_outlier_does_not_set_the_range(random, method, relu):
    samples = random.standard_normal(SHAPE).clip(0 if relu else None)
    samples[3, 3] = 80
    low, high = range_of(samples, method)
    assert 3 < high < 8
    assert low == 0 if relu else -8 < low < -3


@pytest.mark.parametrize("method", METHODS)
def test_odd_tensors(random, method):
    assert range_of(np.zeros((3, 10)), method) == (0, 0)
    assert range_of(np.full((3, 10), 6), method) == pytest.approx((0, 6), rel=0.01)
    assert range_of(random.uniform(-9, -8, (3, 1000)), method)[1] == 0
    nearly_dead = np.zeros((3, 100_000))
    nearly_dead[:, 0] = 2
    assert range_of(nearly_dead, method)[1] > 1
    for unusable in (-np.inf, np.nan, np.finfo(np.float32).min):
        assert range_of([[0, 1], [unusable, 1]], method) is None


VALUES = st.floats(-(2.0**60), 2.0**60, width=32)


@given(st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=20), st.randoms())
def test_order_never_matters_and_every_range_holds_zero(samples, random):
    one, other = observed(samples), observed(random.sample(samples, len(samples)))
    highs = [Fraction(max(sample)) for sample in samples]
    scale = float(max(map(abs, highs)))
    assert one.mean_extremes[0, 1] == pytest.approx(float(np.mean(highs)), abs=1e-12 * scale)
    for method in METHODS:
        low, high = choose_ranges(one, method)["x"]
        assert (low, high) == choose_ranges(other, method)["x"]
        assert min(np.min(samples), 0) <= low <= 0 <= high <= max(np.max(samples), 0)


def test_statistics_survive_being_stored(random, tmp_path):
    statistics = observed(random.standard_normal((5, 100)))
    statistics.save(tmp_path)
    np.testing.assert_equal(vars(Statistics.load(tmp_path)), vars(statistics))
