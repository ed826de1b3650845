import numpy as np
import pytest

from gatecast_stages.measuring.layer_errors import WORST_DB, channel_products, decibels


def test_rescaled_and_appended_channels_are_no_error_but_noise_is():
    random = np.random.default_rng(0)
    expected = random.standard_normal((2, 3, 20, 20))
    noisy = expected + 0.1 * random.standard_normal(expected.shape)
    rescaled = noisy * np.array([6, 1, 0.2]).reshape(3, 1, 1)
    products = channel_products(expected, np.pad(rescaled, [(0, 0), (0, 1), (0, 0), (0, 0)]), 1)
    assert decibels(products, rescaled=True) == pytest.approx(20, abs=0.5)
    assert decibels(products, rescaled=False) < 0
    assert decibels(channel_products(expected, -expected, 1), rescaled=True) < 0
    assert decibels(channel_products(expected, expected * np.nan, 1), rescaled=True) == WORST_DB
    assert channel_products(expected, expected[:, :2], 1) is None
