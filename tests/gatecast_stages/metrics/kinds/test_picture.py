import numpy as np
import pytest

from tests.gatecast_stages.metrics.kinds.layouts import LAYOUTS, normal
from tests.support.judging import judge


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize(("psnr", "passes"), [(45, False), (48, True)])
def test_a_picture_must_keep_47_decibels_on_any_scale(white, psnr, passes):
    make, inputs, _ = LAYOUTS["enlarging"]
    pictures = white * make()["y"]
    noisy = pictures + np.float32(white * 10 ** (-psnr / 20)) * normal(32, 32, 3, seed=1)
    fidelity, failures, _ = judge(pictures, noisy, inputs=inputs)
    assert fidelity.outputs["y"].kind == "picture"
    assert (not failures) == passes
